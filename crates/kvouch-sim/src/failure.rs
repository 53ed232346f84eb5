//! How a run fails.

use std::fmt;

use crate::time::{Millis, stopwatch};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Property {
    #[error("no group reads ok while one of its records is overdue")]
    NoFalseOk,
    #[error("every alert reaches each of its receivers, and so does its resolution")]
    Delivery,
    #[error("no page is sent for a group that stayed well")]
    NoFalsePage,
    #[error("each figure in a sentence agrees with its field")]
    Figures,
    /// A server that did nothing would keep the other four.
    #[error("the server keeps sweeping, and pages for what is overdue")]
    Liveness,
}

pub type Timeline = Vec<(Millis, String)>;

#[derive(Debug)]
pub struct Violation {
    pub property: Property,
    pub at: Millis,
    pub what: String,
    /// What else bears on it, apart from the scenario's faults.
    pub timeline: Timeline,
}

impl Violation {
    pub fn new(property: Property, at: Millis, what: String) -> Self {
        Self { property, at, what, timeline: Vec::new() }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub property: Property,
    what: String,
    timeline: Timeline,
}

impl Failure {
    pub(crate) fn new(seed: u64, Violation { property, at, what, mut timeline }: Violation, faults: Timeline) -> Self {
        timeline.extend(faults.into_iter().filter(|(when, _)| *when <= at));
        timeline.push((at, "the property is broken".into()));
        timeline.sort_by_key(|(when, _)| *when);
        Self { seed, property, what, timeline }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {} breaks \"{}\": {}", self.seed, self.property, self.what)?;
        self.timeline.iter().try_for_each(|(at, what)| writeln!(f, "  {}  {what}", stopwatch(*at)))?;
        write!(f, "replay it with: cargo xtask sim --seed {}", self.seed)
    }
}

/// The start of a name, which may be very long and hold anything.
pub fn shown(name: &str) -> String {
    format!("{:?}", String::from_iter(name.chars().take(40)))
}
