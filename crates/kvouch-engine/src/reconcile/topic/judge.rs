//! Joins the records with the rows, one bucket at a time on each core.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kvouch_core::reconcile::{Cause, Judgement, Kind, Truth};
use kvouch_core::recovery::{CohortKeys, Records};
use kvouch_core::spill::{Sorter, Spill};
use kvouch_sources::value::Scalar;
use parking_lot::Mutex;

use super::bucket::{Bucket, FirstLook, Key};
use super::dead_letters::DeadLetters;
use super::entry::Entry;
use super::extractor::TopicSide;
use super::key_rules::{KeyRules, UNEXPECTED};
use super::log::Log;
use super::pipeline::Pipeline;
use super::soft_delete::Mark;
use super::{Finding, Surroundings, Tally};
use crate::reconcile::KeyHasher;
use crate::reconcile::hash_buckets::{BUCKETS, HashBuckets};

const MOST_THREADS: usize = 4;

/// The keys that get a second look. Each is stored with two bytes: whether a collation takes it for another, and its `FirstLook`.
pub(super) struct Suspects {
    pub keys: HashBuckets,
    pub count: u64,
}

impl Suspects {
    /// None if a collation takes two of them for one, so that both would find the same row.
    pub fn distinct_keys(&self) -> Option<Vec<Vec<u8>>> {
        let (mut keys, mut has_collision) = (Vec::new(), false);
        for bucket in 0..BUCKETS {
            self.keys.visit(bucket, |key, marks| {
                keys.push(key.to_vec());
                has_collision |= matches!(marks, &[collides, _] if collides == u8::from(true));
            });
        }
        (!has_collision).then_some(keys)
    }
}

pub(super) struct Judge {
    rules: KeyRules,
    records: Arc<TopicSide>,
    hasher: KeyHasher,
    exceptions: HashMap<String, String>,
    known_wrong: HashSet<(String, String)>,
    cohort: Arc<CohortKeys>,
    cohort_records: Records,
    spill: Spill,
}

impl Judge {
    pub fn new(
        pipeline: &Pipeline,
        around: &Surroundings<'_>,
        log: &Log,
        records: &Arc<TopicSide>,
        spill: &Spill,
    ) -> Self {
        let (rules, mapping) = (KeyRules::new(pipeline, around, log, records), &records.mapping);
        let exception = |(name, texts): &(String, Vec<String>)| {
            let mut key = Vec::new();
            texts
                .iter()
                .zip(&mapping.columns)
                .for_each(|(text, one)| one.column.declared.spell(Scalar::Text(text), &mut key));
            (around.hasher.hash(rules.comparer.key_texts(&key).join("\x1f").as_bytes()), name.clone())
        };
        Self {
            exceptions: pipeline.comparison.exceptions.iter().map(exception).chain(around.exceptions.clone()).collect(),
            rules,
            records: records.clone(),
            hasher: around.hasher.clone(),
            known_wrong: around.known_wrong.clone(),
            cohort: around.cohort.clone(),
            cohort_records: around.cohort_records.clone(),
            spill: spill.clone(),
        }
    }

    /// The first look, which counts every key that is not a suspect.
    pub fn screen(&self, rows: &HashBuckets) -> (Tally, Suspects) {
        let suspects = Mutex::new(Suspects { keys: HashBuckets::new(&self.spill), count: 0 });
        let tally = self.join(rows, None, |bucket, suspect, _| {
            let mapping = &self.rules.comparer.mapping;
            let hash = |key: &Key| mapping.hash(&bucket.bytes[key.key.clone()]);
            let mut alike = foldhash::HashMap::<u64, u32>::default();
            bucket
                .keys
                .iter()
                .filter(|_| mapping.merges_keys())
                .for_each(|key| *alike.entry(hash(key)).or_default() += 1);
            let mut suspects = suspects.lock();
            for (key, judgement) in suspect {
                let first_look = match judgement {
                    Judgement::Fault { kind: Kind::Different, .. } => FirstLook::Different,
                    Judgement::Fault { .. } => FirstLook::OtherFault,
                    _ => FirstLook::NoFault,
                };
                let collides = alike.get(&hash(key)).is_some_and(|count| *count > 1);
                suspects.keys.add(hash(key), &bucket.bytes[key.key.clone()], &[collides.into(), first_look as u8]);
                suspects.count += 1;
            }
        });
        (tally, suspects.into_inner())
    }

    /// The second look, which counts the suspects.
    pub fn confirm(
        &self,
        rows: &HashBuckets,
        suspects: &Suspects,
        dead_letters: &DeadLetters,
    ) -> (Tally, Sorter<Finding>) {
        let findings = Mutex::new(self.spill.sorter());
        let tally = self.join(rows, Some(&suspects.keys), |bucket, suspect, tally| {
            for finding in suspect.iter().filter_map(|(key, fault)| self.finding(bucket, key, *fault)) {
                let finding = match self.rules.comparer.mapping.truth {
                    Truth::Topic => finding.with_dead_letter(dead_letters),
                    Truth::Table => finding.of_the_topic(),
                };
                tally.keys += 1;
                if let Some(name) = self.exceptions.get(&finding.key_hash) {
                    *tally.excepted.entry(name.clone()).or_default() += 1;
                    continue;
                }
                *tally.faults.entry(finding.kind).or_default() += finding.count;
                findings.lock().push(finding);
            }
        });
        (tally, findings.into_inner())
    }

    /// `report` is given each bucket that has suspects, which are not counted here.
    fn join(
        &self,
        rows: &HashBuckets,
        only: Option<&HashBuckets>,
        report: impl Fn(&Bucket, &[(&Key, Judgement)], &mut Tally) + Sync,
    ) -> Tally {
        let (next, records) = (AtomicUsize::new(0), self.records.buckets.read());
        let work = || {
            let (mut bucket, mut tally) = (Bucket::default(), Tally::default());
            let numbers =
                std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|number| *number < BUCKETS);
            for number in numbers.filter(|number| only.is_none_or(|only| !only.is_empty(*number))) {
                self.fill(&mut bucket, number, [rows, &records], only);
                let mut suspect = Vec::new();
                for key in &bucket.keys {
                    let judgement = match self.rules.judge(&bucket, key) {
                        Judgement::Unverifiable if self.was(Kind::Unexpected, &bucket, key) => UNEXPECTED,
                        Judgement::Nothing if key.is_soft_deleted && self.was(Kind::Missing, &bucket, key) => {
                            UNEXPECTED
                        }
                        judgement => judgement,
                    };
                    key.cohort.iter().for_each(|(partition, offset)| tally.retained.insert(*partition, *offset));
                    let is_waiting = only.is_none() && judgement == Judgement::Pending && key.waits_on.is_some();
                    if !is_waiting {
                        self.count(&bucket, key, judgement, &mut tally);
                    }
                    if is_waiting || matches!(judgement, Judgement::Fault { .. }) {
                        suspect.push((key, judgement));
                    }
                }
                if !suspect.is_empty() {
                    report(&bucket, &suspect, &mut tally);
                }
            }
            tally
        };
        let count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_THREADS);
        std::thread::scope(|scope| {
            let (threads, mut all) = (Vec::from_iter((0..count).map(|_| scope.spawn(work))), Tally::default());
            threads
                .into_iter()
                .for_each(|thread| all.add(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))));
            all
        })
    }

    fn was(&self, kind: Kind, bucket: &Bucket, key: &Key) -> bool {
        let texts = || self.rules.comparer.key_texts(&bucket.bytes[key.key.clone()]);
        !self.known_wrong.is_empty()
            && self.known_wrong.contains(&(kind.name().into(), self.hasher.hash(texts().join("\x1f").as_bytes())))
    }

    fn fill(&self, bucket: &mut Bucket, number: usize, [rows, records]: [&HashBuckets; 2], only: Option<&HashBuckets>) {
        bucket.clear();
        only.inspect(|only| {
            only.visit(number, |key, mark| {
                if let (Some(index), &[collides, first_look]) = (bucket.find(key, true), mark) {
                    let key = &mut bucket.keys[index];
                    (key.collides, key.first_look) = (collides == 1, FirstLook::ALL[usize::from(first_look)]);
                }
            })
        });
        rows.visit(number, |key, values| {
            let Some(index) = bucket.find(key, only.is_none()) else { return };
            if self.rules.comparer.is_of_other_topic(key, values) {
                bucket.keys[index].rows_of_other_topics += 1;
                // Only under a unique key is it the row that this topic's records are for.
                if !self.rules.comparer.mapping.is_indexed {
                    return;
                }
            }
            if bucket.keys[index].rows == 0 {
                bucket.keys[index].row = bucket.keep(values);
            }
            match self.rules.comparer.mark(values) == Some(Mark::Deleted) {
                true => bucket.keys[index].is_soft_deleted = true,
                false => bucket.keys[index].rows += 1,
            }
        });
        records.visit(number, |key, mut values| {
            let Some((index, entry)) = bucket.find(key, only.is_none()).zip(Entry::take(&mut values)) else { return };
            let key = &mut bucket.keys[index];
            if !self.cohort_records.is_empty() && !entry.is_filtered {
                let places = [entry.position].into_iter().chain(entry.place);
                key.cohort
                    .extend(places.filter(|(partition, offset)| self.cohort_records.contains(*partition, *offset)));
            }
            if self.rules.add(key, &bucket.bytes[key.row.clone()], entry, values) && only.is_some() {
                let keeps = self.rules.accumulates && self.rules.comparer.mapping.partial_updates == Some(true);
                (if keeps { &key.accumulated } else { values }).clone_into(&mut key.expected);
            }
        });
    }

    #[inline]
    fn count(&self, bucket: &Bucket, key: &Key, judgement: Judgement, tally: &mut Tally) {
        let is_deleted = judgement == Judgement::Match && key.rows == 0;
        tally.soft_deleted += u64::from(is_deleted && self.rules.comparer.mapping.soft_delete.is_some());
        match judgement {
            Judgement::Nothing => tally.rows_of_other_topics += key.rows_of_other_topics,
            Judgement::Fault { .. } => {}
            Judgement::Unverifiable => tally.unverifiable += 1,
            Judgement::Match => {
                (tally.keys, tally.matching) = (tally.keys + 1, tally.matching + 1);
                tally.lone_tombstones += u64::from(!key.has_value);
                for (mut bits, counts) in
                    [(key.allowances.rounded, &mut tally.rounded), (key.allowances.defaulted, &mut tally.defaulted)]
                {
                    while bits != 0 {
                        *counts.entry(1 << bits.trailing_zeros()).or_default() += 1;
                        bits &= bits - 1;
                    }
                }
            }
            Judgement::Pending => {
                tally.waiting_partitions.extend(key.waits_on);
                (tally.keys, tally.pending, tally.overdue) =
                    (tally.keys + 1, tally.pending + 1, tally.overdue + u64::from(key.is_old))
            }
            Judgement::Unknown(doubt) => {
                tally.keys += 1;
                *tally.unknown.entry(doubt).or_default() += 1;
            }
        }
        if matches!(judgement, Judgement::Match | Judgement::Pending) {
            tally.overwritten += u64::from(key.first_look == FirstLook::Different);
            let count = if key.history.holds_last_due() { &mut tally.late } else { &mut tally.overtaken };
            *count += u64::from(key.first_look == FirstLook::OtherFault);
        }
        if judgement == Judgement::Match || (judgement == Judgement::Pending && key.history.is_right_so_far()) {
            key.cohort.iter().for_each(|(partition, offset)| tally.observed.insert(*partition, *offset));
        }
        if !self.cohort.is_empty() && matches!(judgement, Judgement::Match | Judgement::Fault { .. }) {
            let texts = self.rules.comparer.key_texts(&bucket.bytes[key.key.clone()]);
            tally.covered.resize(texts.len(), Default::default());
            for (text, covered) in texts.iter().zip(&mut tally.covered) {
                let find = |text: &str| self.cohort.position(self.hasher.short_hash(text.as_bytes()));
                covered.extend(find(text).or_else(|| find(&text.to_ascii_uppercase()).filter(|_| text.contains('-'))));
            }
        }
    }

    fn finding(&self, bucket: &Bucket, key: &Key, fault: Judgement) -> Option<Finding> {
        let Judgement::Fault { kind, cause, count } = fault else { return None };
        let (bytes, row, history) = (&bucket.bytes[key.key.clone()], &bucket.bytes[key.row.clone()], &key.history);
        let (columns, of_values) = self.rules.comparer.differences(&key.expected, row, key.was_deleted);
        let cause = match kind {
            _ if key.collides => Some(Cause::Collation),
            Kind::Missing if key.is_soft_deleted => Some(Cause::SoftDeleted),
            Kind::Different => cause.or(of_values),
            _ => cause,
        };
        let held = if kind == Kind::Stale { history.held.map(|held| held.position) } else { history.aborted };
        let has_value = history.last.is_some() && kind != Kind::Unexpected;
        let texts = self.rules.comparer.key_texts(bytes);
        Some(Finding {
            kind,
            // No record removes a surplus row.
            record: history.last.filter(|_| kind != Kind::Repeated).map(|last| last.position),
            remedy: self.rules.remedy(key, row, kind),
            key_hash: self.hasher.hash(texts.join("\x1f").as_bytes()),
            cause,
            exception: None,
            held,
            count,
            columns: if kind == Kind::Unexpected { Vec::new() } else { columns },
            expected: has_value.then(|| self.rules.comparer.revealed(bytes, &key.expected)),
            actual: (key.rows > 0).then(|| self.rules.comparer.revealed(bytes, row)),
            key: texts,
        })
    }
}
