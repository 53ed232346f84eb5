//! The few findings that fit a screen.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kvouch_core::OffsetRange;
use kvouch_core::finding::{Kind, Verdict};
use kvouch_core::words::counted;

use super::table::Tone;

/// The first findings of each kind, with the worst kinds first.
pub struct Sample<T> {
    room: usize,
    by_kind: BTreeMap<(Reverse<Verdict>, Kind), Vec<T>>,
    offered: u64,
}

impl<T> Sample<T> {
    pub fn new(room: usize) -> Self {
        Self { room, by_kind: BTreeMap::new(), offered: 0 }
    }

    pub fn offer(&mut self, kind: Kind, weight: Verdict, finding: impl FnOnce() -> T) {
        self.offered += 1;
        let kept = self.by_kind.entry((Reverse(weight), kind)).or_default();
        kept.extend((kept.len() < self.room).then(finding));
    }

    /// As many findings of each kind as fit.
    pub fn shown(&self) -> impl Iterator<Item = (Verdict, &T)> {
        let fits = |each: &usize| self.by_kind.values().map(|kept| kept.len().min(*each)).sum::<usize>() <= self.room;
        let each = (1..=self.room).rev().find(fits).unwrap_or(1);
        self.by_kind.iter().flat_map(move |((weight, _), kept)| kept.iter().take(each).map(|one| (weight.0, one)))
    }

    /// A line about the findings that are not shown, if there are any.
    pub fn rest(&self) -> String {
        more(self.offered - self.shown().count() as u64, "finding")
    }
}

pub fn more(hidden: u64, noun: &str) -> String {
    if hidden > 0 {
        format!("... and {}: -o json has all\n", counted(hidden, &format!("more {noun}")))
    } else {
        String::new()
    }
}

pub fn tone(verdict: Verdict, good: Tone) -> Tone {
    match verdict {
        Verdict::Holds => good,
        Verdict::Inconclusive => Tone::Doubtful,
        Verdict::Violated => Tone::Bad,
    }
}

/// Anything but good news is in capitals.
pub fn headline(verdict: Verdict, word: &str) -> String {
    if verdict == Verdict::Holds { word.into() } else { word.to_uppercase() }
}

pub fn offsets(range: OffsetRange) -> String {
    if range.from == range.to { range.from.to_string() } else { format!("{}-{}", range.from, range.to) }
}
