//! The big cluster that the benchmarks share: many small partitions, and many groups that are behind on them.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use kvouch_testbed::{Cluster, Commit, Produce, Topic};

const TOPICS: f64 = 200.0;
const GROUPS_A_TOPIC: usize = 5;
const PARTITIONS_A_TOPIC: usize = 50;
const RECORDS_A_PARTITION: usize = 10;

pub struct Fixture {
    pub cluster: Cluster,
    topics: Vec<String>,
    groups: usize,
}

pub fn broker() -> Result<Cluster> {
    Cluster::builder()
        .full_speed("3g")
        // Kafka's defaults: the testbed's eager housekeeping would keep a broker of this size busy.
        .property("log.retention.check.interval.ms", "300000")
        .property("log.cleaner.backoff.ms", "15000")
        .property("num.network.threads", "3")
        .property("num.io.threads", "8")
        .property("log.index.size.max.bytes", "65536")
        .start()
}

impl Fixture {
    pub fn start(scale: f64) -> Result<Self> {
        let topics: Vec<_> = (0..(TOPICS * scale).round() as usize).map(|index| format!("topic-{index:04}")).collect();
        ensure!(!topics.is_empty(), "at --scale {scale} there would be no topic");
        eprintln!("Starting Kafka, and filling {} partitions", topics.len() * PARTITIONS_A_TOPIC);
        let cluster = broker()?;
        for some in topics.chunks(20) {
            let specs: Vec<_> = some.iter().map(|name| Topic::new(name, PARTITIONS_A_TOPIC)).collect();
            cluster.driver().create_topics(&specs)?;
            cluster
                .driver()
                .produce(Produce::to_each(some).count((PARTITIONS_A_TOPIC * RECORDS_A_PARTITION) as u64))?;
        }
        let mut fixture = Self { cluster, topics, groups: 0 };
        fixture.grow_to(fixture.topics.len() * GROUPS_A_TOPIC)?;
        Ok(fixture)
    }

    /// Adds groups, each behind on every partition of one topic.
    pub fn grow_to(&mut self, groups: usize) -> Result<()> {
        eprintln!("Committing for {groups} groups");
        while self.groups < groups {
            let next = groups.min(self.groups + 200);
            self.cluster.driver().commit_all(&self.commits_of(self.groups..next).collect::<Vec<_>>())?;
            self.groups = next;
        }
        Ok(())
    }

    pub fn groups(&self) -> usize {
        self.groups
    }

    /// Writes `count` more records to each partition.
    pub fn write_more(&self, count: usize) -> Result<()> {
        self.cluster.driver().produce(Produce::to_each(&self.topics).count((PARTITIONS_A_TOPIC * count) as u64))
    }

    /// Puts each commit `distance` past where it first was.
    pub fn advance_commits(&self, distance: i64) -> Result<()> {
        let commits: Vec<_> = self
            .commits_of(0..self.groups)
            .map(|commit| Commit { offset: commit.offset + distance, ..commit })
            .collect();
        commits.chunks(200 * PARTITIONS_A_TOPIC).try_for_each(|some| self.cluster.driver().commit_all(some))
    }

    /// Adds groups that are not counted, and returns their names.
    pub fn add_passing_groups(&self, numbers: Range<usize>) -> Result<Vec<String>> {
        let commits: Vec<_> = self
            .commits_of(numbers)
            .map(|commit| Commit { group: format!("passing-{}", commit.group), ..commit })
            .collect();
        self.cluster.driver().commit_all(&commits)?;
        Ok(commits.into_iter().step_by(PARTITIONS_A_TOPIC).map(|commit| commit.group).collect())
    }

    pub fn records(&self) -> u64 {
        (self.topics.len() * PARTITIONS_A_TOPIC * RECORDS_A_PARTITION) as u64
    }

    pub fn commits(&self) -> usize {
        self.groups * PARTITIONS_A_TOPIC
    }

    /// What a tool that saw every commit must add up to.
    pub fn total_lag(&self) -> i64 {
        self.commits_of(0..self.groups).map(|commit| RECORDS_A_PARTITION as i64 - commit.offset).sum()
    }

    fn commits_of(&self, groups: Range<usize>) -> impl Iterator<Item = Commit> {
        groups.flat_map(move |group| {
            (0..PARTITIONS_A_TOPIC).map(move |partition| Commit {
                group: format!("group-{group:05}"),
                topic: self.topics[group % self.topics.len()].clone(),
                partition: partition as i32,
                // Groups that share a partition stand at different records of it.
                offset: ((group / self.topics.len() + partition) % RECORDS_A_PARTITION) as i64,
            })
        })
    }
}

impl fmt::Display for Fixture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let partitions = self.topics.len() * PARTITIONS_A_TOPIC;
        write!(f, "{partitions} partitions, {} groups, {} commits", self.groups, self.commits())
    }
}
