//! Makes an estate from a seed.

use fastrand::Rng;

use super::cluster::Estate;
use super::group::{Group, Incident, Position};
use super::topic::{Log, Topic};
use crate::time::{MINUTE, Millis, SECOND, Window, some_window};

pub const MOST_TOPICS: usize = 200;
const INCIDENTS: [Incident; 8] = [
    Incident::Slow,
    Incident::Stall,
    Incident::Stall,
    Incident::StallOnOneTopic,
    Incident::EndlessRebalance,
    Incident::Rewind,
    Incident::Reset,
    Incident::Deletion,
];

/// All incidents fall within `troubles`. The first group reads all `topics`.
pub fn generate(rng: &mut Rng, name: &str, topics: usize, troubles: &Window) -> Estate {
    // Only the records show a backfill, so an estate whose records may not be read has none.
    let is_metadata_only = rng.u8(..5) == 0;
    let topics: Vec<Topic> =
        (0..topics).map(|index| topic(rng, format!("{name}-t{index}"), topics, troubles, !is_metadata_only)).collect();
    let mut groups = Vec::new();
    for index in 0..rng.usize(3..=6) {
        let mut chosen: Vec<usize> = (0..topics.len()).collect();
        rng.shuffle(&mut chosen);
        chosen.truncate(if index == 0 { topics.len() } else { rng.usize(1..=3) });
        let positions = |topic: usize| (topic, topics[topic].logs.iter().map(|_| Position::at_start()).collect());
        let mut group = if index > 0 && rng.u8(..5) == 0 { batch_job(rng) } else { consumer(rng, troubles) };
        if index == 0 {
            group.incidents.insert(0, (some_window(rng, troubles, 7 * MINUTE..15 * MINUTE), Incident::Stall));
        }
        group.name = format!("{name}-g{index}-{}", oddity(rng)).into();
        group.topics = chosen.into_iter().map(positions).collect();
        groups.push(group);
    }
    let outage = if rng.u8(..4) == 0 { some_window(rng, troubles, 20 * SECOND..8 * MINUTE) } else { 0..0 };
    Estate { name: name.into(), topics, groups, outage, is_metadata_only, stepped_to: 0 }
}

fn topic(rng: &mut Rng, name: String, among: usize, troubles: &Window, has_backfills: bool) -> Topic {
    let partitions = if among > 20 { 1 } else { rng.usize(1..=2) };
    let mut rarely = |one_in: u8| match rng.u8(..one_in) {
        0 => some_window(rng, troubles, MINUTE..10 * MINUTE),
        _ => 0..0,
    };
    Topic {
        name: name.into(),
        logs: (0..partitions).map(|_| Log::default()).collect(),
        open_transaction: rarely(5),
        offline: rarely(15),
        backfill: if has_backfills { rarely(4) } else { 0..0 },
        records_a_step: pick(rng, [5, 50, 2000]),
        is_transactional: rng.u8(..3) == 0,
        gains_partition_at: (rng.u8(..6) == 0).then(|| rng.i64(troubles.clone())),
    }
}

fn consumer(rng: &mut Rng, troubles: &Window) -> Group {
    let incidents = (0..rng.u8(..3)).map(|_| (some_window(rng, troubles, MINUTE..14 * MINUTE), pick(rng, INCIDENTS)));
    Group {
        incidents: incidents.collect(),
        sla: pick(rng, [2, 5, 15, 60]) * MINUTE,
        stall_after: (rng.u8(..3) == 0).then_some(MINUTE),
        stall_is_ticket: rng.u8(..5) == 0,
        starts_at_end: rng.u8(..4) == 0,
        ..Group::default()
    }
}

fn batch_job(rng: &mut Rng) -> Group {
    let period: Millis = rng.i64(7..=10) * MINUTE;
    let stall_after = rng.bool().then_some(2 * period);
    Group { sla: 24 * 60 * MINUTE, period: Some(period), stall_after, ..Group::default() }
}

/// Kafka lets a group be called anything.
fn oddity(rng: &mut Rng) -> String {
    match rng.u8(..10) {
        0 => "nul\0byte".into(),
        1 => r#"it's "quoted"\; --"#.into(),
        2 => "<!channel> <b>&amp;</b>".into(),
        3 => "long".repeat(1000),
        4 => "заказы 注文 🧾".into(),
        _ => "app".into(),
    }
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, among: [T; N]) -> T {
    among[rng.usize(..N)]
}
