//! Random faults in a copy, against a reference that holds both logs whole.

use std::collections::{BTreeMap, BTreeSet};

use kvouch_core::diff::{DiffParams, Sides};
use kvouch_core::finding::Kind;
use proptest::prelude::*;
use proptest::sample::Index;

use super::logs::{Event, Partition, Topics, compare, named, params};

const LONG_AFTER: i64 = 1_000_000;

#[derive(Debug, Clone, Copy)]
enum Fault {
    Lose,
    Duplicate,
    Alter,
    Move,
    Invent,
}

/// A fault, its place, how many records it takes, and where they go.
type Faults = Vec<(Fault, Index, usize, Index)>;

#[derive(Debug, Clone, Copy)]
struct Shape {
    target_partitions: Option<usize>,
    /// The target's timestamps are later by this much.
    restamp: i64,
}

/// A source with markers, aborted records, and timestamps that sometimes go back. `contents` limits how many different
/// values it has.
fn source(contents: Option<u64>) -> impl Strategy<Value = Vec<Partition>> {
    let offset = (0u8..20, -2000i64..6000, any::<u64>());
    prop::collection::vec(prop::collection::vec(offset, 0..60), 1..4).prop_map(move |partitions| {
        let mut next = 0;
        let partition = |offsets: Vec<(u8, i64, u64)>| {
            let mut millis = 500_000;
            let offset = |(what, step, random): (u8, i64, u64)| {
                (next, millis) = (next + 1, millis + step * i64::from(what % 3));
                let id = contents.map_or(next, |contents| random % contents);
                (what != 0).then_some(Event {
                    id,
                    content: id,
                    millis,
                    aborted: what == 1 && contents.is_none(),
                    replay: None,
                })
            };
            Partition { offsets: offsets.into_iter().map(offset).collect(), ..Partition::default() }
        };
        partitions.into_iter().map(partition).collect()
    })
}

fn faults(kinds: &'static [Fault]) -> impl Strategy<Value = Faults> {
    let count = prop_oneof![3 => 1usize..3, 1 => 1usize..25];
    prop::collection::vec((prop::sample::select(kinds), any::<Index>(), count, any::<Index>()), 0..5)
}

fn shape() -> impl Strategy<Value = Shape> {
    (prop::option::weighted(0.3, 1usize..5), prop::sample::select(&[0, 0, 0, 7, 40_000][..]))
        .prop_map(|(target_partitions, restamp)| Shape { target_partitions, restamp })
}

fn copy(source: Vec<Partition>, shape: Shape, faults: &Faults) -> Topics {
    let mut target: Vec<Vec<Event>> = vec![Vec::new(); shape.target_partitions.unwrap_or(source.len())];
    for (index, partition) in source.iter().enumerate() {
        for (_, event) in partition.committed() {
            let to = shape.target_partitions.map_or(index, |count| event.id as usize % count);
            target[to].push(Event { millis: event.millis + shape.restamp, ..event });
        }
    }
    for (number, &(fault, place, count, to)) in (1u64..).zip(faults) {
        let partition = to.index(target.len() * 1000) % target.len();
        let events = &mut target[partition];
        let from = place.index(events.len() + 1);
        let block = from..(from + count).min(events.len());
        let moved: Vec<Event> = match fault {
            Fault::Lose => events.drain(block).filter(|_| false).collect(),
            Fault::Move => events.drain(block).collect(),
            Fault::Duplicate => events[block].to_vec(),
            Fault::Invent => {
                vec![Event { id: number << 32, content: 0, millis: 550_000, aborted: false, replay: None }]
            }
            Fault::Alter => {
                events[block].iter_mut().for_each(|event| event.content += 1 << 40);
                Vec::new()
            }
        };
        let at = if matches!(fault, Fault::Duplicate) { from + moved.len() } else { 0 };
        let at = at + to.index(events.len() - at + 1);
        events.splice(at..at, moved);
    }
    // A target with markers of its own has other offsets.
    let partition = |events: Vec<Event>| {
        let offsets = events
            .into_iter()
            .flat_map(|event| [Some(event), None].into_iter().take(1 + usize::from(event.id % 7 == 0)));
        Partition { offsets: offsets.collect(), ..Partition::default() }
    };
    Sides { source, target: target.into_iter().map(partition).collect() }
}

fn places(partitions: &[Partition]) -> BTreeMap<u64, Vec<(usize, u64, Event)>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for (index, partition) in partitions.iter().enumerate() {
        partition
            .committed()
            .for_each(|(offset, event)| places.entry(event.id).or_default().push((index, offset, event)));
    }
    places
}

fn longest_rise(offsets: &[u64]) -> usize {
    let mut ending_at: Vec<usize> = Vec::new();
    for (index, offset) in offsets.iter().enumerate() {
        ending_at.push(
            1 + (0..index)
                .filter(|before| offsets[*before] < *offset)
                .map(|before| ending_at[before])
                .max()
                .unwrap_or(0),
        );
    }
    ending_at.into_iter().max().unwrap_or(0)
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn exactly_the_faults_planted_in_a_copy_are_found(
        source in source(None), shape in shape(),
        faults in faults(&[Fault::Lose, Fault::Duplicate, Fault::Alter, Fault::Move, Fault::Invent]),
    ) {
        let topics = copy(source, shape, &faults);
        let (sources, mut targets) = (places(&topics.source), places(&topics.target));
        let (mut expected, mut orders) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        for (id, found) in &sources {
            let (partition, offset, event) = found[0];
            let mut copies = targets.remove(id).unwrap_or_default();
            if copies.is_empty() {
                expected.insert(("missing", partition, offset));
                continue;
            }
            let faithful = copies.iter().position(|copy| copy.2.content == event.content);
            prop_assume!(faithful.is_some() || copies.iter().all(|copy| copy.2.content == copies[0].2.content));
            let copy = copies.remove(faithful.unwrap_or(0));
            expected.extend(faithful.is_none().then_some(("altered", partition, offset)));
            let kind = |content| if content == copy.2.content { "duplicated" } else { "unexpected" };
            expected.extend(copies.iter().map(|surplus| (kind(surplus.2.content), surplus.0, surplus.1)));
            orders.entry((partition, copy.0)).or_default().push((offset, copy.1));
        }
        expected.extend(targets.values().flatten().map(|stray| ("unexpected", stray.0, stray.1)));

        let outcome = compare(&topics, params(LONG_AFTER), None);
        prop_assert_eq!(outcome.scanned.source.records, sources.len() as u64);
        let (displaced, found): (BTreeSet<_>, _) = named(&topics, outcome.findings).into_iter().partition(|one| one.0 == "reordered");
        prop_assert_eq!(found, expected);
        // Of two records that have changed places, either may be named.
        let mut fewest = 0;
        for ((partition, _), pairs) in orders {
            fewest += pairs.len() - longest_rise(&pairs.iter().map(|pair| pair.1).collect::<Vec<_>>());
            prop_assert!(pairs.iter().filter(|pair| !displaced.contains(&("reordered", partition, pair.0))).is_sorted_by_key(|pair| pair.1));
        }
        prop_assert_eq!(displaced.len(), fewest);
    }

    #[test]
    fn records_of_one_content_are_counted_and_never_called_reordered(
        source in source(Some(4)), shape in shape(), lose: bool, faults in faults(&[Fault::Lose]),
    ) {
        let faults: Faults = faults.into_iter().map(|one| (if lose { Fault::Lose } else { Fault::Duplicate }, one.1, one.2, one.3)).collect();
        let topics = copy(source, shape, &faults);
        let [source, target] = [&topics.source, &topics.target].map(|side| places(side).values().map(Vec::len).sum::<usize>() as u64);
        let expected = [(Kind::Missing, source.saturating_sub(target)), (Kind::Duplicated, target.saturating_sub(source))];
        let found = compare(&topics, params(LONG_AFTER), None).counts;
        prop_assert_eq!(found.found().collect::<Vec<_>>(), expected.into_iter().filter(|one| one.1 > 0).collect::<Vec<_>>());
    }

    #[test]
    fn a_cut_over_names_what_would_be_skipped_or_read_again(
        source in source(None), shape in shape(), faults in faults(&[Fault::Duplicate]), commits: [Index; 8],
    ) {
        let mut topics = copy(source, shape, &faults);
        for (partition, commit) in topics.source.iter_mut().chain(&mut topics.target).zip(commits) {
            partition.commit = Some(commit.index(partition.offsets.len() + 1) as u64);
        }
        let (targets, mut expected) = (places(&topics.target), BTreeSet::new());
        for (id, found) in places(&topics.source) {
            let (partition, offset, _) = found[0];
            let was_read = Some(offset) < topics.source[partition].commit;
            let will_be_read = targets[&id].iter().any(|copy| Some(copy.1) >= topics.target[copy.0].commit);
            expected.extend((was_read == will_be_read).then_some((if was_read { "redelivered" } else { "skipped" }, partition, offset)));
        }
        let outcome = compare(&topics, DiffParams { cut_over: true, ..params(LONG_AFTER) }, None);
        prop_assert_eq!(named(&topics, outcome.findings.filter(|one| one.kind != Kind::Duplicated)), expected);
    }

    #[test]
    fn a_comparison_of_a_period_names_exactly_the_records_missing_in_it(
        source in source(None), shape in shape(), faults in faults(&[Fault::Lose]), since in 500i64..600, length in 0i64..100,
    ) {
        let (topics, mut params) = (copy(source, shape, &faults), params(LONG_AFTER));
        [params.period.since, params.period.until] = [since, since + length].map(|second| Some(super::logs::timestamp(second * 1000)));
        let (sources, targets) = (places(&topics.source), places(&topics.target));
        let in_period = sources.values().flatten().filter(|one| (since * 1000..=(since + length) * 1000).contains(&one.2.millis));
        let outcome = compare(&topics, params, None);
        prop_assert_eq!(outcome.scanned.source.records, in_period.clone().count() as u64);
        let expected = in_period.filter(|one| !targets.contains_key(&one.2.id)).map(|one| ("missing", one.0, one.1));
        prop_assert_eq!(named(&topics, outcome.findings), expected.collect());
    }
}
