//! A broker's time, its tries, and the length of its replies.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Fault, SteadyClock, api};

use super::rigging::{Background, Gate, Mute, gives_up, position, proxy, says, seconds};
use crate::harness::{COULD_NOT_RUN, INCONCLUSIVE, Scene, lag, lag_command};

#[test]
fn a_broker_has_10_seconds_to_connect_and_to_answer() -> Result<()> {
    let (mut mute, proxy) = (Mute::start()?, proxy()?);
    let connecting = gives_up(&mut lag_command(mute.address, ""), seconds(10), || Ok(mute.count() > 0))?;
    proxy.spoil(api::METADATA, Fault::Silence);
    let has_asked = || Ok(proxy.take_counts().contains_key(&api::METADATA));
    let asking = gives_up(&mut lag_command(proxy.address(), ""), seconds(10), has_asked)?;
    assert!([connecting, asking].iter().all(|(code, said)| *code == COULD_NOT_RUN && said.contains("did not answer")));
    Ok(())
}

#[test]
fn a_lost_connection_is_tried_three_times_with_pauses_of_100_and_400_ms() -> Result<()> {
    let (mut mute, clock) = (Mute::start()?, SteadyClock::stopped()?);
    let lag = Background::start(lag_command(mute.address, "").envs(clock.env()))?;
    mute.wait_for(1)?;
    for pause in [100, 400].map(Duration::from_millis) {
        mute.hang_up();
        clock.lasts(pause, || Ok(mute.count() > 0))?;
    }
    mute.hang_up();
    assert_eq!((lag.finish()?.0, mute.count()), (COULD_NOT_RUN, 0));
    Ok(())
}

#[test]
fn a_leader_that_has_moved_is_tried_three_times() -> Result<()> {
    const NOT_LEADER: u8 = 6;
    let (name, proxy) = (Scene::backlog("ever-moving", 10, 3)?.name, proxy()?);
    proxy.tap(api::LIST_OFFSETS, move |_, reply| {
        // After the name come the count of partitions, in one byte or in four, the partition, and its error.
        let count = position(reply, name).unwrap() + name.len();
        let error = count + if reply[count] == 0 { 4 } else { 1 } + 4;
        reply[error + 1] = NOT_LEADER;
    });
    let gate = Gate::before(&proxy, api::LIST_OFFSETS, |_| true);
    gate.open();
    let run = lag(proxy.address(), "--group ever-moving")?;
    assert_eq!(run.only(INCONCLUSIVE).partition(0).status, "unknown");
    let mut tries = BTreeMap::<_, u32>::new();
    // What follows the correlation id.
    gate.requests().iter().for_each(|request| *tries.entry(request[12..].to_vec()).or_default() += 1);
    assert_eq!(tries.into_values().max(), Some(3));
    Ok(())
}

#[test]
fn a_reply_beyond_128_mib_or_a_first_beyond_1_mib_is_refused_unread() -> Result<()> {
    for (api_key, limit) in [(api::API_VERSIONS, 1u32 << 20), (api::METADATA, 128 << 20)] {
        let proxy = proxy()?;
        proxy.tap(api_key, move |_, reply| *reply = (limit + 1).to_be_bytes().into());
        assert!(says(96, &mut lag_command(proxy.address(), ""), COULD_NOT_RUN, &format!("the limit is {limit}")));
    }
    Ok(())
}
