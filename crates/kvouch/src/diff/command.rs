//! `kvouch diff`.

use std::sync::Arc;
use std::time::Instant;

use kvouch_core::coverage::{Gap, What};
use kvouch_core::diff::{Naming, NamingError, Side, Sides, TopicPair};
use kvouch_core::finding::Kind;
use kvouch_core::pattern::Selection;
use kvouch_core::{Text, words};
use kvouch_engine::Clock;
use kvouch_engine::diff::MirrorNames;
use kvouch_engine::diff::{CopyError, CutOver, Differ};
use kvouch_engine::scan::Connection;
use kvouch_engine::scan::Scanner;
use kvouch_kafka::Cluster;

use super::args::DiffArgs;
use super::config::Mirror;
use super::view::{Compared, DiffView};
use crate::config::BaseConfig;
use crate::console::Console;
use crate::console::progress::with_progress;
use crate::exit::{Exit, Failure};
use crate::flags::connect::{ConnectArgs, Target};

impl DiffArgs {
    pub async fn run(
        self,
        connect: &ConnectArgs,
        config: &BaseConfig,
        mirrors: &[Mirror],
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let (started, period) = (Instant::now(), self.check()?);
        let (ends, configured) = self.ends(connect, config, mirrors)?;
        let scanner = Arc::new(Scanner::new(self.max_rate.map(Into::into)));
        let decoder = config.decoder(&ends.source.name)?;
        let mut differ =
            Differ { ends, options: self.options(config, None, "", period, decoder.clone()), scanner: scanner.clone() };
        let (mut pairs, mut passed_over) = self.pairs(&differ, self.target_topic.clone().or(configured)).await?;
        let cut_over = match self.groups() {
            Some(groups) => Some(differ.cut_over(&groups).await?),
            None => None,
        };
        if let Some((cut_over, group)) = cut_over.as_ref().zip(self.group.as_ref())
            && !pairs.iter().any(|pair| cut_over.concerns(pair))
        {
            let topics = words::list(pairs.drain(..).map(|pair| pair.source));
            return Err(Failure::bad_input(format!("group {group} has no commits on {topics}, on either side"))
                .hint("check its name; a group's commits also expire"));
        }

        let clusters = Sides::from_fn(|side| differ.ends[side].name.clone());
        let has_two_ends = !Arc::ptr_eq(&differ.ends.source.cluster, &differ.ends.target.cluster);
        if has_two_ends {
            let detail = match &self.group {
                Some(group) => format!("where other groups than {group} would resume on the target"),
                None => "where a group would resume on the target: --group checks that".into(),
            };
            passed_over.push(Gap::listed(What::Groups, detail));
        }
        for side in [Side::Source, Side::Target] {
            console.source(
                format!("{} brokers", side.name()),
                words::list_all(&differ.ends[side].cluster.settings().bootstrap),
            );
        }
        let mut view = DiffView::new(console, self.group.clone(), passed_over)?;
        view.addresses =
            has_two_ends.then(|| Sides::from_fn(|side| words::list(&differ.ends[side].cluster.settings().bootstrap)));
        for (index, pair) in pairs.iter().enumerate() {
            let topics = Sides { source: pair.source.clone(), target: pair.target.clone().unwrap_or_default() };
            let names = MirrorNames { clusters: clusters.clone(), topics };
            let mirror = mirrors.iter().find(|mirror| {
                mirror.with_topic(&clusters.source, Side::Source, &pair.source).as_ref() == Some(&names)
            });
            differ.options = self.options(config, mirror, &pair.source, period, decoder.clone());
            let title = if pairs.len() > 1 {
                format!("{} ({} of {})", pair.source, index + 1, pairs.len())
            } else {
                pair.source.to_string()
            };
            let comparing = compare(&differ, pair, cut_over.as_ref().filter(|cut_over| cut_over.concerns(pair)));
            match with_progress(&title, &scanner, comparing).await {
                Ok(compared) => view.add(names, &self.weights(mirror)?, compared)?,
                Err(error) if pairs.len() > 1 => view.add_failure(names, error.to_string()),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(view.finish(&clusters, scanner.meter.bytes(), started.elapsed())?.into())
    }

    /// Also returns the target's topic, where it comes from the config.
    fn ends(
        &self,
        connect: &ConnectArgs,
        config: &BaseConfig,
        mirrors: &[Mirror],
    ) -> Result<(Sides<Connection>, Option<Text>), Failure> {
        let other = self.target.other();
        let is_left_open =
            other.bootstrap_server.is_empty() && self.target_topic.is_none() && self.target_prefix.is_none();
        let usual = connect.cluster_name().unwrap_or(config.default_cluster_name());
        let of_topic = mirrors.iter().filter_map(|mirror| mirror.with_topic(usual, Side::Source, self.only_topic()?));
        let of_topic: Vec<MirrorNames> = of_topic
            .filter(|names| is_left_open && other.cluster.as_ref().is_none_or(|name| *name == *names.clusters.target))
            .collect();
        let source = match &of_topic[..] {
            [only] if !connect.names_a_cluster() && !config.clusters.is_empty() => {
                connect.with_flags(config, &only.clusters.source)?
            }
            _ => connect.target(config)?,
        };
        let mut mirrors = of_topic.into_iter().filter(|names| *names.clusters.source == source.name);
        let (mirror, another) = (mirrors.next(), mirrors.next());
        if another.is_some() {
            return Err(Failure::bad_input("the config has several mirrors of this topic")
                .hint("choose one with --target-cluster"));
        }
        let target = match &mirror {
            Some(names) if !other.is_given() && *names.clusters.target != source.name => {
                Some(connect.configured(config, &names.clusters.target)?)
            }
            _ => connect.other(config, other)?,
        };
        let end = |target: Target| Connection {
            name: target.name.into(),
            cluster: Arc::new(Cluster::new(target.settings)),
            sessions: None,
        };
        let source = end(source);
        Ok((
            Sides { target: target.map_or_else(|| source.clone(), end), source },
            mirror.map(|names| names.topics.target),
        ))
    }

    /// Also returns what the patterns have passed over.
    async fn pairs(&self, differ: &Differ, target: Option<Text>) -> Result<(Vec<TopicPair>, Vec<Gap>), Failure> {
        let named = self.only_topic().map(Text::from).zip(target);
        let only = Sides::from_fn(|side| {
            named.clone().map(|(source, target)| vec![if side == Side::Source { source } else { target }])
        });
        let (topics, same_cluster) = differ.catalogues(only).await?;
        let Some((source, target)) = named else {
            let naming =
                Naming { alias: differ.ends.source.name.clone(), prefix: self.target_prefix.clone(), same_cluster };
            let wanted = Selection { include: self.topic.clone(), exclude: self.exclude_topic.clone() };
            let pairs = naming.pairs(&wanted, &topics).map_err(|error| match error {
                NamingError::NoSource(_) => Failure::bad_input(error),
                _ if same_cluster => Failure::bad_input(error)
                    .hint("name it with --target-topic, or its cluster with --target-bootstrap-server"),
                _ => Failure::bad_input(error).hint("name it with --target-topic or --target-prefix"),
            })?;
            let gaps =
                [naming.passed_over(&wanted, &topics.source, &pairs), naming.only_on_target(&wanted, &topics, &pairs)];
            return Ok((pairs, gaps.into_iter().flatten().collect()));
        };
        match [(Side::Source, &source), (Side::Target, &target)]
            .into_iter()
            .find(|(side, name)| !topics[*side].contains(*name))
        {
            Some((side, name)) => Err(Failure::bad_input(format!("the {} has no topic {name}", side.name()))),
            None if same_cluster && source == target => {
                Err(Failure::bad_input(format!("the source and the target are both {source}, on one cluster")))
            }
            None => Ok((vec![TopicPair { source: source.clone(), target: Some(target.clone()) }], Vec::new())),
        }
    }
}

pub async fn compare(differ: &Differ, pair: &TopicPair, cut_over: Option<&CutOver>) -> Result<Compared, CopyError> {
    let look = differ.look(pair, Clock::default().now(), cut_over, None).await?;
    let mut outcome = differ.compare(&look, None).await?;
    if pair.target.is_none() {
        outcome.notes.push("the target has no copy of it, among the topics that we may describe".into());
    }
    if outcome.scanned.source.records == 0
        && outcome.coverage.allows_pass()
        && differ.options.period != Default::default()
    {
        outcome
            .coverage
            .add(Gap::blocking(What::Records, "the source has no record in that period, so nothing was compared"));
    }
    if look.loses_history {
        let note = match outcome.counts[Kind::Missing] {
            0 => "only the target is compacted, so it will drop records that the source keeps",
            _ => "only the target is compacted: if last values are enough, say --compare last-values",
        };
        outcome.notes.push(note.into());
    }
    Ok(Compared { outcome, largest_batch: look.largest_batch, restamps: look.terms.restamps })
}
