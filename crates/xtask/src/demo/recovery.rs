//! Three acts: the skipped records become a cohort, are replayed, and are judged twice.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::Stage;
use super::incident::FINDINGS;
use super::narrator::{figure, say};
use super::observer::{HOLDS, VIOLATION};
use super::shop::{MOVEMENTS, PROJECTOR, REPAIRS};

const RUN: &str = "stock-repair-1";
const CONTRACT: &str = "contract.yaml";
const CHECK: &str = "stock_matches_ledger";
/// Long enough to watch, however large a pause between the acts has let the cohort grow.
const REPLAY_SECONDS: i64 = 20;

pub fn freeze_cohort(Stage { narrator, kvouch, .. }: &mut Stage<'_>, skipped: i64) -> Result<()> {
    narrator.act("They become a cohort")?;
    say("kvouch drafts a recovery's contract from the findings.");
    kvouch.show(&format!("kvouch recovery plan --from-findings {FINDINGS} {CONTRACT}"), HOLDS)?;
    say("We name the run and its source of truth, add the check of the stock, and say where to replay to.");
    let file = kvouch.folder().join(CONTRACT);
    fs::write(&file, completed(&fs::read_to_string(&file)?, skipped / REPLAY_SECONDS + 1))?;
    kvouch.show(&format!("cat {CONTRACT}"), HOLDS)?;
    kvouch.show(&format!("kvouch recovery plan {CONTRACT}"), HOLDS)?;
    kvouch.show(&format!("kvouch recovery start {CONTRACT}"), HOLDS)?;
    let status = kvouch.until("the server watches the run", "recoveries", |status| status["run_id"] == RUN)?;
    say(&format!("The cohort is frozen: each of its {} records now needs an outcome.", figure(&status, "/expected")?));
    kvouch.link_recovery(RUN);
    Ok(())
}

/// The edits that a person makes to a draft.
fn completed(draft: &str, per_second: i64) -> String {
    let edited = draft.lines().filter(|line| !line.starts_with('#')).map(|line| match line.split_once(": ") {
        Some((key @ "  id", _)) => format!("{key}: {RUN}\n"),
        Some((key @ "    source_of_truth", _)) => format!("{key}: the warehouse's ledger\n"),
        None if line == "    checks:" => format!("{line}\n    - {CHECK}\n"),
        _ => format!("{line}\n"),
    });
    edited.collect::<String>()
        + &format!("  replay:\n    to: {{ topic: {} }}\n    records_per_second: {per_second}\n", REPAIRS.topic)
}

pub fn replay_and_fail(Stage { narrator, kvouch, shop, .. }: &mut Stage<'_>) -> Result<()> {
    narrator.act("The first verdict fails")?;
    say(
        "The warehouse pauses for a stock-take and exports its ledger, so that there is a fixed truth to compare with. \
         kvouch then replays exactly the cohort. The projector applies each record, and logs a decision to a topic \
         that the server reads.",
    );
    kvouch.link_recovery(RUN);
    shop.close_warehouse()?;
    let end: i64 = shop.cluster.driver().offsets(MOVEMENTS)?.iter().map(|partition| partition.high_watermark).sum();
    kvouch.lag("the projector has applied the last movement", PROJECTOR, MOVEMENTS, |lag| {
        lag["partitions"].as_array().into_iter().flatten().filter_map(|one| one["committed"].as_i64()).sum::<i64>()
            == end
    })?;
    kvouch.show(&format!("kvouch recovery replay {RUN}"), VIOLATION)?;
    say(
        "The preflight warns that old movements would follow newer ones. Stock is a sum, so their order does not matter.",
    );
    kvouch.show(&format!("kvouch recovery replay {RUN} --execute --allow newer-records"), HOLDS)?;
    kvouch.until("every record has an outcome", &format!("recoveries/{RUN}"), |status| status["unaccounted"] == 0)?;

    let judge = format!("kvouch recovery verdict {RUN}");
    kvouch.show(&judge, VIOLATION)?;
    let evidence = kvouch.get(&format!("recoveries/{RUN}/evidence"))?;
    let verdict = &evidence["evidence"]["verdict"];
    let check = verdict["checks"].as_array().into_iter().flatten().find(|check| check["name"] == CHECK);
    let check = check.with_context(|| format!("the verdict has no {CHECK}: {evidence}"))?;
    ensure!(check["result"] == "fail", "the stock should differ from the ledger: {check}");
    say(&format!(
        "The projector says that it has applied all {} records, and it has. Yet the stock of {} of the {} products \
         differs from the ledger. Counting records would have called this a success.",
        figure(verdict, "/outcomes/applied")?,
        figure(check, "/mismatches")?,
        figure(check, "/compared")?
    ));
    kvouch.link_recovery(RUN);
    Ok(())
}

pub fn mend_and_prove(Stage { narrator, kvouch, shop, .. }: &mut Stage<'_>) -> Result<()> {
    narrator.act("The second is proven")?;
    say(
        "The projector's code for replayed records has a bug: it takes a return for a sale. We mend that, and it books \
         those records again.",
    );
    shop.mend_projector()?;
    kvouch.show(&format!("kvouch recovery verdict {RUN}"), HOLDS)?;
    kvouch.show(
        &format!(
            "kvouch recovery close {RUN} --approver approver --note 'returns were booked again' \\\n    \
             --evidence evidence.json --report report.html"
        ),
        HOLDS,
    )?;
    kvouch.show("kvouch recovery verify evidence.json", HOLDS)?;
    let status = kvouch.until("the server has the run as proven and closed", "recoveries", |status| {
        status["run_id"] == RUN && status["state"] == "closed" && status["verdict"] == "proven"
    })?;
    shop.open_warehouse()?;
    say(&format!(
        "All {} skipped movements are accounted for, and the stock matches the ledger. Anyone can check the evidence \
         later, with no cluster. The warehouse goes back to work.",
        figure(&status, "/expected")?
    ));
    kvouch.link_recovery(RUN);
    kvouch.link_overview();
    Ok(())
}
