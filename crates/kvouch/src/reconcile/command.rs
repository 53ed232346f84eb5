//! `kvouch reconcile`.

use std::io::Write;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Instant;

use kvouch_core::words;
use kvouch_engine::reconcile::topic::{ReconcileError, Surroundings, TopicCheck};
use kvouch_engine::reconcile::{Comparison, KeyHasher};
use kvouch_engine::recovery::{Catalogue, Check, CheckKind, run_alone};
use kvouch_engine::scan::Scanner;
use kvouch_kafka::Cluster;
use kvouch_sources::{QueryError, Registry, SourceError};

use super::args::ReconcileArgs;
use super::{suggestion, view};
use crate::console::progress::with_progress;
use crate::console::{Console, Format};
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::flags::store::USUAL_STORE;
use crate::recovery::config::RecoveryConfig;

impl From<ReconcileError> for Failure {
    fn from(error: ReconcileError) -> Self {
        use ReconcileError::{
            Decode, Kafka, KeyNotInRecords, NeededColumn, NeedsKey, NoColumn, NoKey, NothingInCommon, Recreated, Spill,
            Table, Undecodable,
        };
        match error {
            Kafka(error) => error.into(),
            Table(SourceError::Query(
                _,
                QueryError::NoTable(_) | QueryError::NoFile(_) | QueryError::Url(_) | QueryError::MysqlUrl(_),
            ))
            | NoColumn { .. }
            | NeededColumn(_)
            | NeedsKey(_) => Self::bad_input(error),
            KeyNotInRecords { .. } | NoKey { .. } | NothingInCommon(_) => {
                Self::bad_input(error).hint("pass --key or --column, or set `key` or `columns` in the check")
            }
            Undecodable(_) => Self::could_not_run(error).hint("--schema-registry names the registry"),
            Table(_) | Decode(_) | Spill(_) | Recreated(_) => Self::could_not_run(error),
        }
    }
}

/// The output for people shows no hash, so it needs no secret that lasts. Nor does a folder that can't be written stop a check.
fn hasher(catalogue: &Catalogue, console: &Console) -> KeyHasher {
    let shows_hashes = console.format == Format::Json || console.is_csv();
    let lasting =
        shows_hashes.then(|| catalogue.secret.hasher().inspect_err(|error| console.warn(&error.to_string())).ok());
    lasting.flatten().unwrap_or_else(KeyHasher::random)
}

pub fn check_named<'a>(catalogue: &'a Catalogue, name: &str) -> Result<&'a Check, Failure> {
    catalogue.checks.get(name).ok_or_else(|| {
        let known = if catalogue.checks.is_empty() { "none".into() } else { words::list_all(catalogue.checks.keys()) };
        Failure::bad_input(format!("there is no check `{name}`: the config has {known}"))
            .hint("name the config with --config")
    })
}

impl ReconcileArgs {
    pub async fn run(
        self,
        connect: &ConnectArgs,
        config: &RecoveryConfig,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let catalogue = config.catalogue(&config.base.store().unwrap_or(USUAL_STORE.into()))?;
        let Some(name) = &self.check else {
            return self.compare(self.check_from_flags(&config.base)?, connect, config, &catalogue, console).await;
        };
        let check = check_named(&catalogue, name)?;
        match &check.kind {
            CheckKind::Topic(own) => {
                self.compare(((**own).clone(), check.comparison.clone()), connect, config, &catalogue, console).await
            }
            _ if self.since.is_some() => {
                Err(Failure::bad_input(format!("check `{name}` has no topic, which --since needs")))
            }
            _ => {
                let mut check = Check { settle: self.settle.unwrap_or(check.settle), ..check.clone() };
                check.comparison.reveal.extend(self.reveal.iter().map(|column| column.trim().to_lowercase()));
                let began = Instant::now();
                let (report, mismatches) = run_alone((name, &check), hasher(&catalogue, console)).await;
                view::show_check(console, report, mismatches, began.elapsed())
            }
        }
    }

    async fn compare(
        &self,
        (mut check, mut comparison): (TopicCheck, Comparison),
        connect: &ConnectArgs,
        config: &RecoveryConfig,
        catalogue: &Catalogue,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        check.settle = self.settle.or(check.settle);
        check.table.rows_per_second = self.max_rows_per_second.or(check.table.rows_per_second);
        comparison.reveal.extend(self.reveal.iter().cloned());
        let target = connect.named(&config.base, check.cluster.as_deref())?;
        let registry = match &self.sides.schema_registry {
            Some(url) => Some(
                Registry::new(url, None).map_err(|error| Failure::bad_input(format!("--schema-registry: {error}")))?,
            ),
            None => config.base.registry(&target.name)?,
        };
        let (scanner, began) = (Scanner::new(self.max_rate.map(NonZeroU64::get)), Instant::now());
        let cluster = Arc::new(Cluster::new(target.settings));
        let around = Surroundings {
            since: self.since,
            ..Surroundings::new(cluster, registry, &scanner, hasher(catalogue, console))
        };
        if self.suggest {
            let mapping = check.suggest(&comparison, &around).await?;
            let text =
                suggestion::config(self, (&check, &comparison.key), &mapping, &config.base, around.cluster.settings())?;
            return console.write(|out| out.write_all(text.as_bytes())).map(|()| Exit::Holds);
        }
        let reconciled = with_progress(&check.topic, &scanner, check.reconcile(&comparison, &around)).await?;
        let subject =
            view::Subject { cluster: &target.name, check: self.check.as_deref(), group: check.group.as_deref() };
        view::show_topic(console, &subject, reconciled, began.elapsed(), |_| {})
    }
}
