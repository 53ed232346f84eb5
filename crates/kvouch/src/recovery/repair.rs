//! `kvouch recovery start --from-check`: starts a run on the records that would mend a table.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use clap::Args;
use kvouch_core::finding::Verdict;
use kvouch_core::recovery::{Contract, Records, SourceRange, Stamping};
use kvouch_core::words::counted;
use kvouch_engine::reconcile::topic::{Origin, Repair, Surroundings, TopicCheck};
use kvouch_engine::recovery::CheckKind;
use kvouch_engine::scan::Scanner;
use kvouch_kafka::Cluster;

use super::client::Client;
use super::command::show_status_and_warn;
use super::common_args::BackendArgs;
use super::context::Context;
use super::files::{bad_file, contract_text, write_file};
use super::view::show_dry_run;
use crate::config::UNNAMED_CLUSTER;
use crate::console::Console;
use crate::console::progress::with_progress;
use crate::exit::{Exit, Failure};
use crate::reconcile::{self, Subject};

#[derive(Debug, Args)]
#[command(next_help_heading = "Repairing a table")]
pub struct RepairArgs {
    /// One of the config's `checks` that has a topic. The cohort is the records that mend what it finds
    #[arg(long, value_name = "CHECK", requires_all = ["id", "reason"])]
    pub from_check: Option<String>,
    /// The run's id
    #[arg(long, requires = "from_check")]
    id: Option<String>,
    /// Why the repair is needed, for the evidence
    #[arg(long, requires = "from_check", value_name = "TEXT")]
    reason: Option<String>,
}

impl RepairArgs {
    pub async fn run(
        self,
        file: Option<PathBuf>,
        backend: &BackendArgs,
        context: &Context<'_>,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let (name, config) = (self.from_check.clone().unwrap_or_default(), context.config()?);
        let catalogue = config.catalogue(&backend.store.location(&config.base))?;
        let check = reconcile::check_named(&catalogue, &name)?;
        let CheckKind::Topic(own) = &check.kind else {
            return Err(Failure::bad_input(format!(
                "check `{name}` has no topic, so no record can mend what it finds"
            )));
        };
        let target = context.flags.named(&config.base, own.cluster.as_deref())?;
        let mut contract = self.contract(&name, own, &target.name, backend.by().name);
        let (id, file) = (contract.id.clone(), file.unwrap_or(format!("{}.yaml", contract.id).into()));
        contract.check().map_err(|error| Failure::bad_input(format!("the run's {error}")))?;
        let client = Client::for_contract(backend, context, &contract).await?;
        if client.status(&id, None, false).await.is_ok() {
            return Err(Failure::bad_input(format!("run {id} has started already")).hint("give another --id"));
        } else if file.exists() {
            return Err(
                bad_file(&file, "it is there already, and the contract would replace it").hint("give another --id")
            );
        }

        let (scanner, began, mut repair) = (Scanner::default(), Instant::now(), Repair::default());
        let (cluster, registry) = (Arc::new(Cluster::new(target.settings)), config.base.registry(&target.name)?);
        let around = Surroundings::new(cluster, registry, &scanner, catalogue.secret.hasher()?);
        let reconciled = with_progress(&own.topic, &scanner, own.reconcile(&check.comparison, &around)).await?;
        for replay in contract.replay.iter_mut().filter(|_| reconciled.mapping.reads(&Origin::Timestamp)) {
            replay.timestamp = Some(Stamping::Original);
        }
        contract.consumer_group = reconciled.group.as_deref().map(String::from);
        let (allowed, is_whole) =
            (reconciled.allows_replay(catalogue.has_business_key(&own.topic)), reconciled.coverage.allows_pass());
        let subject = Subject { cluster: &target.name, check: Some(&name) };
        let exit =
            reconcile::show_topic(console, &subject, reconciled, began.elapsed(), |finding| repair.add(finding))?;
        if exit != Exit::Violation {
            console.warn("the check has found no wrong row, so no run was started");
            return Ok(exit);
        }
        allowed.map_err(|why| Failure::refused(format!("no run was started: {why}")))?;
        warn_of_the_rest(console, &id, &repair, is_whole);
        if repair.records.is_empty() {
            return Err(Failure::refused(match repair.pending {
                0 => "no record would mend these rows, so no run was started",
                _ => "no run was started: wait until the consumer has applied the newer records of these rows",
            }));
        }

        set_cohort(&mut contract, &repair.records);
        let dry_run = client.plan(contract.clone()).await?;
        console.blank_line()?;
        show_dry_run(console, &dry_run)?;
        if dry_run.verdict() != Verdict::Holds {
            return Err(
                Failure::refused("the log has changed since the check, so no run was started").hint("try again")
            );
        }
        write_file(&file, contract_text(&contract)?, false)?;
        client.start(contract, &backend.by()).await?;
        // The first verdict keeps the mismatches from before the repair for the evidence.
        client.verdict(&id, None, &backend.by()).await?;
        console.blank_line()?;
        show_status_and_warn(console, &client.status(&id, None, false).await?).map(|()| Exit::Holds)
    }

    /// The offsets are a placeholder until `set_cohort`.
    fn contract(self, name: &str, check: &TopicCheck, cluster: &str, owner: String) -> Contract {
        let (id, reason) = (self.id.unwrap_or_default(), self.reason.unwrap_or_default());
        let mut contract = Contract { id, reason, owner, ..Contract::default() };
        contract.source.topic = check.topic.to_string();
        contract.source.cluster = (cluster != UNNAMED_CLUSTER).then(|| cluster.into());
        contract.source.offsets = vec![SourceRange { partition: 0, from: 0, to: 0 }];
        contract.observed_by(name)
    }
}

fn set_cohort(contract: &mut Contract, records: &Records) {
    contract.source.offsets = records.ranges().map(Into::into).collect();
    contract.expectations.expected_record_count = records.count();
}

fn warn_of_the_rest(console: &mut Console, id: &str, repair: &Repair, is_whole: bool) {
    if !repair.by_hand.is_empty() {
        let keys = counted(repair.by_hand.len() as u64, "key");
        let assign = format!("kvouch recovery assign {id} --all --owner NAME");
        console.warn(&format!(
            "no replay mends the rows of {keys}: mend them by hand, or give them an owner with `{assign}`"
        ));
    }
    if repair.pending > 0 {
        let keys = counted(repair.pending, "key");
        console.warn(&format!("left out: {keys} with a newer record that the consumer has yet to apply"));
    }
    if !is_whole {
        console.warn("the run can't be proven while the check says `no pass`");
    }
}
