//! A server takes its clusters over from any other on its store. That must lose no page: one that does less is
//! refused, and the one that is replaced stands by, in case the newcomer was started by mistake and ends again.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use kvouch_core::lag::Monitor;
use kvouch_core::words::list;
use kvouch_engine::Clock;
use kvouch_engine::jobs::NOTIFIES_KEY;
use kvouch_kafka::Scope;
use kvouch_store::Store;
use tokio::time::{sleep, timeout};

use crate::exit::Failure;

const STORE_WAIT: Duration = Duration::from_secs(2);

/// Set for a process that has been replaced.
const STANDBY: &str = "KVOUCH_INTERNAL_STANDBY";
/// A newcomer needs a moment to tell the store that it watches, and so does one that is being restarted.
const UNWATCHED_POLLS_TO_RESUME: u32 = 8;

/// Starts this process anew, which ends all its work and frees its port. It returns only if that fails.
pub fn stand_by() -> std::io::Error {
    // After an upgrade in place, only the name that the program was started by still leads to it.
    let mut words = std::env::args_os();
    Command::new(words.next().unwrap_or_default()).args(words).env(STANDBY, "1").exec()
}

pub fn is_standing_by() -> bool {
    std::env::var_os(STANDBY).is_some()
}

/// Ends once one of the clusters has no server.
pub async fn wait_until_unwatched(store: &Store, clusters: &[&str]) {
    tracing::warn!("another server has taken over this store: this one stands by until that ends");
    let mut polls = 0;
    while polls < UNWATCHED_POLLS_TO_RESUME {
        sleep(Duration::from_secs(1)).await;
        let mut are_all_watched = true;
        for cluster in clusters {
            are_all_watched &= is_watched(store, cluster).await;
        }
        polls = if are_all_watched { 0 } else { polls + 1 };
    }
}

/// The other server may have failed with the store, so a store that does not answer vouches for nothing.
async fn is_watched(store: &Store, cluster: &str) -> bool {
    matches!(timeout(STORE_WAIT, store.is_watched(cluster, Clock::default().now())).await, Ok(Ok(true)))
}

/// A store that does not answer refuses nothing, since pages must go out without it.
pub async fn refuse_if_narrower(
    store: &Store,
    clusters: &[&str],
    scope: &Scope,
    notifies: bool,
) -> Result<(), Failure> {
    if scope.groups.is_all() && scope.topics.is_all() && notifies {
        return Ok(());
    }
    // Where instances share the store, the claim of a duty says so.
    let sharers = timeout(STORE_WAIT, async { store.locks().await?.lock_table().await }).await;
    if matches!(sharers, Ok(Ok(table)) if table.fingerprints > 0) {
        return Ok(());
    }
    let keys = timeout(STORE_WAIT, store.checkpoint_keys()).await.ok().and_then(Result::ok).unwrap_or_default();
    for cluster in clusters {
        let own = || keys.iter().filter(|(of, _)| **of == **cluster).map(|(_, key)| key);
        let does_more = match list(own().filter_map(|key| Monitor::name_outside(key, &scope.groups, &scope.topics))) {
            left_out if !left_out.is_empty() => format!("watches more of cluster {cluster}, such as {left_out}"),
            _ if !notifies && own().any(|key| key == NOTIFIES_KEY) => "has receivers, and this one has none".into(),
            _ => continue,
        };
        if is_watched(store, cluster).await {
            let failure = Failure::could_not_run(format!("another server on this store {does_more}"));
            return Err(failure.hint("give this one a store of its own, or stop the other first"));
        }
    }
    Ok(())
}
