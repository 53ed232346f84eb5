//! What one sweep may read and ask, and what it leaves to the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::SystemTime;

use anyhow::Result;
use kvouch_testbed::{Proxy, SteadyClock, api};

use super::rigging::{proxy, seconds, slow_down, within};
use crate::harness::{HOUR, Lag, Scene, Watch, lag_command, now_ms};

/// Its next sweep begins when the clock has been stepped by an hour.
fn watch(scene: &Scene, proxy: &Proxy, clock: &SteadyClock, flags: &str) -> Result<Watch> {
    let flags = format!("--group {} --watch --poll-interval 1h -o json {flags}", scene.name);
    Watch::of(within(256, lag_command(proxy.address(), &flags).envs(clock.env())))
}

/// Each partition has one waiting record of nearly a megabyte. Lingering, they would fill the producer's buffer.
fn large_heads(name: &'static str, partitions: i32) -> Result<Scene> {
    let scene = Scene::new(name, partitions as usize)?;
    scene.kafka.produce(scene.records(partitions as u64).size(1_000_000).config("linger.ms", "0"))?;
    scene.commit(&Vec::from_iter((0..partitions).map(|partition| (partition, 0))))?;
    Ok(scene)
}

/// A backlog whose first record has not been read may be a marker.
fn unread(lag: &Lag) -> usize {
    lag.partitions.iter().filter(|partition| partition.upper_bound).count()
}

#[test]
fn a_sweep_fetches_64_mib_for_ages_over_four_connections_and_the_next_the_rest() -> Result<()> {
    let (scene, proxy, clock) = (large_heads("past-age-budget", 70)?, proxy()?, SteadyClock::stopped()?);
    let fetched = Arc::new(AtomicUsize::new(0));
    let counted = fetched.clone();
    proxy.tap(api::FETCH, move |_, reply| _ = counted.fetch_add(reply.len(), SeqCst));
    let watch = watch(&scene, &proxy, &clock, "")?;
    let (first, mebibytes) = (watch.next()?, fetched.load(SeqCst) >> 20);
    assert!(
        unread(&first) > 0 && first.oldest_unread_age_seconds.is_none() && (60..64 + 3).contains(&mebibytes),
        "{mebibytes}"
    );
    clock.pass(HOUR)?;
    assert_eq!((unread(&watch.next()?), proxy.connections()), (0, 4));
    Ok(())
}

#[test]
fn a_sweep_fetches_for_ages_during_one_time_out() -> Result<()> {
    let (scene, proxy, clock) = (large_heads("slow-heads", 4)?, proxy()?, SteadyClock::stopped()?);
    slow_down(&proxy, api::FETCH, &clock, seconds(5));
    let watch = watch(&scene, &proxy, &clock, "")?;
    assert_eq!((unread(&watch.next()?), clock.ahead()?), (2, seconds(5 + 10)), "one fetch looks for earlier resets");
    clock.pass(HOUR)?;
    assert!(unread(&watch.next()?) < 2);
    Ok(())
}

#[test]
fn a_sweep_looks_up_12_timestamps_during_half_a_time_out_and_the_next_goes_on() -> Result<()> {
    let (scene, proxy, clock) = (Scene::new("long-history", 1)?, proxy()?, SteadyClock::stopped()?);
    scene.kafka.produce(scene.records(1000).timestamps(SystemTime::now() - 100 * HOUR, HOUR / 10))?;
    scene.commit(&[(0, 0)])?;
    let (look_ups, times) = (Arc::new(AtomicUsize::new(0)), now_ms() - 400_000_000..now_ms() + 3_600_000);
    let (counted, stepped) = (look_ups.clone(), clock.clone());
    proxy.tap(api::LIST_OFFSETS, move |request, _| {
        let has_time = request.array_windows().any(|bytes| times.contains(&i64::from_be_bytes(*bytes)));
        if has_time && counted.fetch_add(1, SeqCst) >= 12 {
            stepped.step(seconds(1)).unwrap();
        }
    });
    let watch = watch(&scene, &proxy, &clock, "--sla 1h")?;
    watch.next()?;
    assert_eq!(look_ups.load(SeqCst), 12);
    clock.step(HOUR)?;
    watch.next()?;
    assert_eq!(look_ups.load(SeqCst), 12 + 5, "each now takes a second");
    Ok(())
}

#[test]
fn a_sweep_reads_deadlines_during_one_time_out_and_the_next_goes_on() -> Result<()> {
    let (scene, proxy, clock) = (Scene::new("slow-deadlines", 1)?, proxy()?, SteadyClock::stopped()?);
    scene.kafka.produce(scene.records(7).size(1_000_000).header("due-at", "2100-01-01T00:00:00Z"))?;
    scene.commit(&[(0, 0)])?;
    slow_down(&proxy, api::FETCH, &clock, seconds(5));
    let watch = watch(&scene, &proxy, &clock, "--deadline-field header:due-at --sla 1000h")?;
    let first = watch.next()?;
    assert_eq!(
        (first.at_risk, clock.ahead()?),
        (None, seconds(5 + 5 + 10)),
        "two fetches are for resets and the first age"
    );
    let mut fetches = vec![proxy.take_counts()[&api::FETCH]];
    while fetches.len() < 6 && fetches.last() != Some(&0) {
        clock.pass(HOUR)?;
        watch.next()?;
        fetches.push(proxy.take_counts().remove(&api::FETCH).unwrap_or(0));
    }
    assert!(matches!(fetches[..], [4, 1..=2, .., 0]), "{fetches:?}");
    Ok(())
}
