//! Writes what `recovery verify` and `recovery purge` have found.

use std::io::Write;

use kvouch_core::check_evidence::CheckEvidence;
use kvouch_core::recovery::{NotCovered, Signatories};
use kvouch_core::words::count;
use kvouch_engine::recovery::{Purge, Verification};
use serde::Deserialize;

use super::json::{PurgeJson, Typed, VerificationJson};
use super::view::{lines, show};
use crate::console::table::Column::{Figure, Name, Word};
use crate::console::table::{Table, Tone};
use crate::console::{Console, Format};
use crate::exit::Failure;

pub fn show_verification(console: &mut Console, verification: &Verification) -> Result<(), Failure> {
    let Verification { evidence, of_check, sha256, signed_with, is_signer_checked, flaws } = verification;
    let sound = evidence.as_ref().filter(|_| flaws.is_empty());
    let check = of_check.as_ref().filter(|_| flaws.is_empty());
    let of_gaps = |check: &CheckEvidence| check.gaps().filter_map(|gap| NotCovered::deserialize(gap).ok()).collect();
    let Signatories { closed_by, approved_by, are_authenticated, .. } =
        sound.map(|evidence| Signatories::of(&evidence.findings.acts)).unwrap_or_default();
    let object = VerificationJson {
        valid: flaws.is_empty(),
        flaws,
        run_id: evidence.as_ref().map(|evidence| &*evidence.verdict.run_id),
        sha256,
        command: check.map(|check| &*check.command),
        verdict: sound.map(|evidence| evidence.verdict.verdict.name()).or(check.map(|check| &*check.verdict)),
        not_covered: sound.map(|evidence| evidence.verdict.not_covered.clone()).or(check.map(of_gaps)),
        waivers: sound.map(|evidence| &evidence.verdict.waivers[..]),
        closed_by,
        approved_by,
        names_authenticated: closed_by.is_some() && are_authenticated,
        signed_with: signed_with.as_deref().filter(|_| flaws.is_empty()),
        signer_trusted: flaws.is_empty() && *is_signer_checked,
    };
    show(console, "verification", object, || {
        let signature = match signed_with {
            Some(key) if *is_signer_checked => format!("signed with the trusted key {key}"),
            Some(key) => format!("WHO SIGNED IT WAS NOT CHECKED: give --public-key. It is signed with the key {key}"),
            None => "it is not signed, so whoever could change it could have made this digest".into(),
        };
        let seal = [format!("SHA-256 {sha256}"), signature];
        if let Some(check) = check {
            let head = format!("the evidence is sound: {} said {} at {}", check.command, check.verdict, check.ended_at);
            let sources = check.sources.iter().map(|(name, value)| format!("{name}: {value}"));
            let gaps = check.gaps().filter_map(|gap| Some(format!("not covered: {}", gap["detail"].as_str()?)));
            return vec![lines([head].into_iter().chain(sources).chain(gaps).chain(seal))];
        }
        let Some(report) = sound.map(|evidence| &evidence.verdict) else {
            return vec![lines(["THE EVIDENCE IS NOT SOUND".into()].into_iter().chain(flaws.iter().cloned()))];
        };
        let head = format!(
            "the evidence is sound: run {} was {} at {}",
            report.run_id,
            report.verdict.name(),
            report.judged_at
        );
        let how = if are_authenticated { "by their tokens" } else { "as declared" };
        let is_lenient = sound.is_some_and(|evidence| evidence.findings.is_judged_by_0_1_0());
        let lenient = is_lenient.then(|| "kvouch 0.1.0 judged it, which asked for no check of the state".into());
        let gaps = lenient.into_iter().chain(report.not_examined.iter().map(|what| format!("not covered: {what}")));
        let names = closed_by.map(|by| match approved_by {
            Some(approver) => format!("closed by {by} and approved by {approver}, {how}"),
            None => format!("closed by {by}, {how}, with no approver"),
        });
        vec![lines([head].into_iter().chain(gaps).chain(names).chain(seal))]
    })
}

pub fn show_purges(console: &mut Console, purges: &[Purge], are_done: bool) -> Result<(), Failure> {
    if console.format == Format::Json {
        return console.json_lines(purges.iter().map(|&Purge { ref run_id, closed_at, records, decisions }| Typed {
            r#type: "purge",
            object: PurgeJson { run_id, closed_at, records, decisions, purged: are_done },
        }));
    }
    let mut table = Table::new(&[Name("RUN"), Word("CLOSED"), Figure("RECORDS"), Figure("DECISIONS"), Word("PURGE")]);
    for Purge { run_id, closed_at, records, decisions } in purges {
        let word = if are_done { "done" } else { "due" };
        table.row(
            Tone::Neutral,
            [run_id.clone(), closed_at.to_string(), count(*records), count(*decisions), word.into()],
        );
    }
    let text = if purges.is_empty() { "no run to purge\n".into() } else { table.finish() };
    console.write(|out| out.write_all(text.as_bytes()))
}
