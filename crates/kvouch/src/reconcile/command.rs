//! `kvouch reconcile`.

use std::io::Write;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Instant;

use kvouch_core::coverage::{Gap, What};
use kvouch_core::words;
use kvouch_engine::reconcile::topic::{ReconcileError, Surroundings, TopicCheck};
use kvouch_engine::reconcile::{Comparison, KeyHasher};
use kvouch_engine::recovery::{Catalogue, Check, CheckKind, run_alone};
use kvouch_engine::scan::Scanner;
use kvouch_kafka::Cluster;
use kvouch_sources::connect::ConnectError;
use kvouch_sources::{QueryError, Registry, Rowset, SourceError};

use super::args::ReconcileArgs;
use super::connector::sink_checks;
use super::suggestion::Suggestion;
use super::view::{self, Subject};
use crate::config::BaseConfig;
use crate::console::progress::with_progress;
use crate::console::{Console, Format};
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::flags::store::USUAL_STORE;
use crate::recovery::config::RecoveryConfig;

impl From<ReconcileError> for Failure {
    fn from(error: ReconcileError) -> Self {
        use ReconcileError::{
            Connect, Decode, Kafka, KeyNotInRecords, NeededColumn, NeedsKey, NoColumn, NoKey, NothingInCommon,
            Recreated, Spill, Table, Truncating, Undecodable,
        };
        match error {
            Kafka(error) => error.into(),
            Connect(error) => error.into(),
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
            Table(_) | Decode(_) | Spill(_) | Recreated(_) | Truncating => Self::could_not_run(error),
        }
    }
}

/// The output for people shows no hash, so it needs no secret that lasts. Nor does a folder that can't be written stop a check.
fn hasher(catalogue: &Catalogue, console: &Console) -> KeyHasher {
    let shows_hashes = console.format == Format::Json || console.is_csv() || console.evidence.is_some();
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

/// What the comparisons of one command share.
struct Session<'a> {
    args: &'a ReconcileArgs,
    config: &'a BaseConfig,
    subject: Subject<'a>,
    cluster: Arc<Cluster>,
    registry: Option<Registry>,
    hasher: KeyHasher,
}

impl ReconcileArgs {
    pub async fn run(
        self,
        connect: &ConnectArgs,
        config: &RecoveryConfig,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let catalogue = config.catalogue(&config.base.store().unwrap_or(USUAL_STORE.into()))?;
        let (base, hasher) = (&*config.base, hasher(&catalogue, console));
        let configured = match self
            .check
            .as_ref()
            .map(|name| Ok::<_, Failure>((name, check_named(&catalogue, name)?)))
            .transpose()?
        {
            Some((_, Check { kind: CheckKind::Topic(own), comparison, .. })) => {
                Some(((**own).clone(), comparison.clone()))
            }
            Some(other) => return self.run_without_topic(other, hasher, console).await,
            None => None,
        };
        let target = connect.named(base, configured.as_ref().and_then(|(check, _)| check.cluster.as_deref()))?;
        let registry = match &self.sides.schema_registry {
            Some(url) => Some(
                Registry::new(url, None).map_err(|error| Failure::bad_input(format!("--schema-registry: {error}")))?,
            ),
            None => base.registry(&target.name)?,
        };
        let (subject, cluster) =
            (Subject { cluster: &target.name, check: self.check.as_deref() }, Arc::new(Cluster::new(target.settings)));
        let session = Session { args: &self, config: base, subject, cluster, registry, hasher };
        let checks = match (configured, &self.sides.topic, &self.sides.table) {
            (Some(check), ..) => vec![check],
            _ if self.sides.connector.is_some() => sink_checks(&self, base, &session.cluster).await?,
            (None, topic, table) => {
                let database = self.database(base)?.ok_or_else(|| Failure::bad_input("--table needs --database"))?;
                vec![self.check_from_flags(
                    topic.clone().unwrap_or_default(),
                    database,
                    table.clone().unwrap_or_default(),
                )?]
            }
        };
        if self.suggest { session.suggest(checks, console).await } else { session.compare_all(checks, console).await }
    }

    async fn run_without_topic(
        &self,
        (name, check): (&String, &Check),
        hasher: KeyHasher,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        if self.since.is_some() {
            return Err(Failure::bad_input(format!("check `{name}` has no topic, which --since needs")));
        }
        let mut check = Check { settle: self.settle.unwrap_or(check.settle), ..check.clone() };
        check.comparison.reveal.extend(self.reveal.iter().map(|column| column.trim().to_lowercase()));
        let sides = match &check.kind {
            CheckKind::TwoSides { expected, actual } => {
                vec![("expected", expected.clone()), ("actual", actual.clone())]
            }
            CheckKind::NoRows { query, .. } => vec![("must be empty", Rowset::Query(query.clone()))],
            CheckKind::Topic(_) => Vec::new(),
        };
        for (role, side) in sides {
            console.source(role, side.location());
            side.query().inspect(|query| console.source(format!("{role}: rows"), &query.sql));
        }
        let began = Instant::now();
        let (report, mismatches) = run_alone((name, &check), hasher).await;
        view::begin(console)?;
        view::show_check(console, report, mismatches, began.elapsed())
    }
}

impl Session<'_> {
    fn surroundings<'a>(&self, scanner: &'a Scanner) -> Surroundings<'a> {
        let around = Surroundings::new(self.cluster.clone(), self.registry.clone(), scanner, self.hasher.clone());
        Surroundings { since: self.args.since, ..around }
    }

    async fn suggest(&self, checks: Vec<(TopicCheck, Comparison)>, console: &mut Console) -> Result<Exit, Failure> {
        let (scanner, mut suggestion) =
            (Scanner::default(), Suggestion::new(self.args, self.config, self.cluster.settings()));
        for (check, comparison) in &checks {
            suggestion.add(check, &comparison.key, &check.suggest(comparison, &self.surroundings(&scanner)).await?);
        }
        let text = suggestion.text()?;
        console.write(|out| out.write_all(text.as_bytes())).map(|()| Exit::Holds)
    }

    /// One topic that can't be compared keeps no other from it.
    async fn compare_all(&self, checks: Vec<(TopicCheck, Comparison)>, console: &mut Console) -> Result<Exit, Failure> {
        let (is_alone, mut exits) = (checks.len() == 1, Vec::new());
        view::begin(console)?;
        for (check, comparison) in checks {
            let topic = check.topic.clone();
            if !exits.is_empty() && !console.is_csv() {
                console.blank_line()?;
            }
            exits.push(match self.compare(check, comparison, console).await {
                Err(failure) if !is_alone => view::show_unexamined(
                    console,
                    &self.subject,
                    &topic,
                    Gap::blocking(What::Topics, failure.to_string()),
                )?,
                outcome => outcome?,
            });
        }
        Ok([Exit::Violation, Exit::Inconclusive].into_iter().find(|exit| exits.contains(exit)).unwrap_or(Exit::Holds))
    }

    async fn compare(
        &self,
        mut check: TopicCheck,
        mut comparison: Comparison,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        check.settle = self.args.settle.or(check.settle);
        check.table.rows_per_second = self.args.max_rows_per_second.or(check.table.rows_per_second);
        comparison.reveal.extend(self.args.reveal.iter().cloned());
        console.source("brokers", words::list_all(&self.cluster.settings().bootstrap));
        console.source("database", check.table.database.location());
        let tolerances =
            comparison.tolerance.iter().map(|(column, most)| (format!("tolerance.{column}"), most.to_string()));
        for (name, value) in
            check.settings().into_iter().chain(tolerances).chain([("rows".into(), check.table.relation.sql())])
        {
            console.source(format!("{}: {name}", check.topic), value);
        }
        let (scanner, began) = (Scanner::new(self.args.max_rate.map(NonZeroU64::get)), Instant::now());
        match with_progress(&check.topic, &scanner, check.reconcile(&comparison, &self.surroundings(&scanner))).await {
            Err(ReconcileError::Connect(why @ ConnectError::Unknown(_))) => view::show_unexamined(
                console,
                &self.subject,
                &check.topic,
                Gap::blocking(What::Transforms, why.to_string()),
            ),
            reconciled => view::show_topic(console, &self.subject, reconciled?, began.elapsed(), |_| {}),
        }
    }
}
