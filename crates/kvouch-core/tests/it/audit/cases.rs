//! Short scenarios in which one piece of evidence decides the verdict.

use kvouch_core::Timestamp;
use kvouch_core::audit::receipt::{Commit, GOODBYE, PRODUCER, REPORT, Topic};
use kvouch_core::audit::{Roster, Writer};
use kvouch_core::finding::Kind;

use super::world::Step::*;
use super::world::{Logged, World, audit, delivered};

fn brief(world: &World) -> Vec<(Kind, u64, u64)> {
    audit(world, &delivered(world, 0))
        .1
        .into_iter()
        .map(|one| (one.kind, one.range.from.get(), one.range.to.get()))
        .collect()
}

/// Makes the consumer's first report mention the topic.
fn mention_topic(world: &mut World, commits: Vec<Commit>) {
    let first = world.receipts.iter_mut().find(|one| one.kind == REPORT).unwrap();
    first.topics.push(Topic { name: "orders".into(), commits, ..Topic::default() });
}

#[test]
fn a_dropped_receipt_makes_only_the_records_of_its_own_time_unknown() {
    let world = World::play(&[
        Write(30),
        Read(5),
        Report(false),
        Read(5),
        Report(true),
        Read(5),
        Report(false),
        Read(5),
        Skip(3),
        Read(7),
    ]);
    assert_eq!(brief(&world), [(Kind::Unknown, 5, 9), (Kind::Skipped, 20, 22)]);
}

#[test]
fn a_retried_batch_is_delivered_unless_another_producer_has_written_its_offsets() {
    let judged = |retried_by: i64, last_stamp_off_by: i64| {
        let mut world = World { now: 1_000_000, ..World::default() };
        let mut producer = world.open(PRODUCER);
        for _ in 0..3 {
            world.now += 100;
            world.write(Some(&mut producer), 1, false);
        }
        producer.envelope.idempotent = true;
        world.receipts[0].idempotent = true;
        world.send(&mut producer, GOODBYE, false);
        let [_, retried, last] = [0, 1, 2].map(|offset| world.log[offset].unwrap());
        let writer = Writer { producer_id: retried_by, ..retried.writer };
        world.log[1] = Some(Logged { timestamp: retried.timestamp - 5, writer, ..retried });
        world.log[2] = Some(Logged { timestamp: last.timestamp - last_stamp_off_by, ..last });
        brief(&world)
    };
    assert_eq!(judged(0, 0), []);
    assert_eq!(judged(7, 0), [(Kind::Unknown, 0, 2)]);
    assert_eq!(judged(0, 1), [(Kind::Unknown, 0, 2)], "nothing shows that the log's producer is this one");
}

#[test]
fn records_after_a_reported_commit_that_were_never_received_are_findings() {
    let mut world = World::play(&[Report(false), Write(20), Skip(10), HandOver(false), Read(10)]);
    assert_eq!(brief(&world), [], "the group may have begun at 10");
    mention_topic(&mut world, vec![Commit::default()]);
    assert_eq!(brief(&world), [(Kind::Skipped, 0, 9)]);
    world.start = 10;
    assert_eq!(brief(&world), [(Kind::Expired, 0, 9)]);
}

#[test]
fn a_deleted_gap_is_taken_for_markers_only_if_one_receipt_covers_both_sides() {
    let mut world = World::play(&[Write(5), Abort(3), Write(20), Read(10), HandOver(false), Skip(10), Read(5)]);
    world.start = 27;
    assert_eq!(brief(&world), [(Kind::Unknown, 14, 23)]);
}

#[test]
fn unreceived_first_records_are_unknown_if_the_group_already_read_the_topic() {
    let mut world = World::play(&[Report(false), Read(0), Read(0), Write(20), Skip(10), Read(10)]);
    assert_eq!(brief(&world), []);
    mention_topic(&mut world, Vec::new());
    assert_eq!(brief(&world), [(Kind::Unknown, 0, 9)]);
}

#[test]
fn a_late_delivery_proves_nothing_if_a_dropped_receipt_may_hold_a_timely_one() {
    let judged = |first_read: u64, is_dropped: bool| {
        let steps = [Write(5), Read(first_read), Report(is_dropped), HandOver(false), Rewind(5), Read(5)];
        brief(&World { latency_objective_millis: Some(10_000), ..World::play(&steps) })
    };
    assert_eq!(judged(0, false), [(Kind::Late, 0, 4)]);
    assert_eq!(judged(5, false), [(Kind::Redelivered, 0, 4)]);
    assert_eq!(judged(5, true), [(Kind::Unknown, 0, 4)]);
}

#[test]
fn a_reported_commit_past_the_logs_end_is_ignored() {
    let judged = |offset: u64| {
        let mut world = World { commit: None, ..World::play(&[Report(false), Write(20), Read(10)]) };
        mention_topic(&mut world, vec![Commit { offset, ..Commit::default() }]);
        brief(&world)
    };
    assert_eq!(judged(20), [(Kind::Skipped, 10, 19)]);
    assert_eq!(judged(500), [(Kind::Pending, 10, 19)]);
}

#[test]
fn a_former_member_without_its_own_receipts_turns_a_skip_into_unknown() {
    let judged = |stays: &[(&str, i64, i64)]| {
        let mut world = World::play(&[Write(20), Read(5), Report(false), Read(5), Report(false), Skip(5), Read(5)]);
        let (roster, at) = (world.roster.insert(Roster::default()), |second| {
            Timestamp::from_millis(1_800_001_000_000 + 1000 * second)
        });
        for (member, (client_id, from, until)) in stays.iter().enumerate() {
            roster.join(at(*from), member.to_string().into(), (*client_id).into());
            roster.leave(at(*until), |_| false);
        }
        brief(&world)[0].0
    };
    let own = ("client-2", 1, 32);
    assert_eq!(judged(&[own]), Kind::Skipped);
    assert_eq!(judged(&[("client-2", 1, 15), ("client-2", 15, 32)]), Kind::Skipped, "it has joined again");
    assert_eq!(judged(&[own, ("other", 2, 9)]), Kind::Skipped, "the other had left by then");
    assert_eq!(judged(&[own, ("other", 21, 26)]), Kind::Unknown);
    assert_eq!(judged(&[own, ("client-2", 21, 26)]), Kind::Unknown, "another process has the same client id");
}
