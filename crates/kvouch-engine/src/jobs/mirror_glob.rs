//! Finds the mirrors that an entry with a glob stands for, as the source's topics come and go.

use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use kvouch_core::diff::{Side, TopicNames};
use kvouch_core::pattern::Pattern;
use kvouch_store::Duty;

use super::{MirrorJob, MirrorSettings, MirrorStatusReport};
use crate::diff::{CopyOptions, MirrorNames};
use crate::runtime::{JobFinder, JobId, JobSpec, SnapshotCache};

pub struct MirrorGlob {
    /// Its names are the globs.
    pub settings: MirrorSettings,
    pub excluded: Vec<Pattern>,
    /// The mirrors that run the other way. What they have brought to the source is not copied back.
    pub opposite: Vec<MirrorNames>,
    /// The source's topics at the first look.
    pub first_topics: OnceLock<TopicNames>,
    /// The options for a source topic, whose event id is its own.
    pub options_for: Box<dyn Fn(&str) -> CopyOptions + Send + Sync>,
}

impl MirrorSettings {
    pub fn into_job(self) -> JobSpec {
        JobSpec::new::<MirrorJob>(self.names.clusters.target.clone(), self.names.topics.target.clone(), self)
    }
}

impl MirrorGlob {
    fn job(&self, source: &str, is_new: bool) -> Option<JobSpec> {
        let is_brought =
            |other: &MirrorNames| other.prefix() != Some("") && other.with_topic(Side::Target, source).is_some();
        let is_left_out =
            self.excluded.iter().any(|pattern| pattern.matches(source)) || self.opposite.iter().any(is_brought);
        let names = self.settings.names.with_topic(Side::Source, source).filter(|_| !is_left_out)?;
        Some(MirrorSettings { names, options: (self.options_for)(source), is_new, ..self.settings.clone() }.into_job())
    }
}

impl JobFinder for MirrorGlob {
    fn find(&self) -> BoxFuture<'_, Option<Vec<JobSpec>>> {
        Box::pin(async {
            let cluster = &self.settings.ends.source.cluster;
            cluster.reconnect().await;
            let topics: TopicNames =
                cluster.topology(None).await.ok()?.topics.iter().map(|topic| topic.name.clone()).collect();
            let first = self.first_topics.get_or_init(|| topics.clone());
            Some(topics.iter().filter_map(|topic| self.job(topic, !first.contains(topic))).collect())
        })
    }

    fn may_find(&self, id: &JobId) -> bool {
        let names = &self.settings.names;
        matches!(&id.duty, Duty::Mirror(cluster, topic) if *cluster == names.clusters.target && names.with_topic(Side::Target, topic).is_some())
    }

    fn is_unfinished(&self, id: &JobId, cache: &SnapshotCache) -> bool {
        cache.get::<MirrorStatusReport>(id).is_some_and(|report| report.has_waiting)
    }

    fn stand_in(&self) -> JobSpec {
        self.settings.clone().into_job()
    }
}
