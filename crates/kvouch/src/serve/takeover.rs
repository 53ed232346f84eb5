//! A server takes its clusters over from any other on its store. One that watches less would end the other's pages.

use kvouch_core::lag::Monitor;
use kvouch_core::words::list;
use kvouch_engine::Clock;
use kvouch_kafka::Scope;
use kvouch_store::{Store, with_timeout};

use crate::exit::Failure;

/// A store that does not answer refuses nothing, since pages must go out without it.
pub async fn refuse_if_narrower(store: &Store, clusters: &[&str], scope: &Scope) -> Result<(), Failure> {
    if scope.groups.is_all() && scope.topics.is_all() {
        return Ok(());
    }
    let keys = with_timeout(store.checkpoint_keys()).await.unwrap_or_default();
    for cluster in clusters {
        let own = keys.iter().filter(|(of, _)| **of == **cluster);
        let left_out = list(own.filter_map(|(_, key)| Monitor::name_outside(key, &scope.groups, &scope.topics)));
        if !left_out.is_empty()
            && with_timeout(store.is_watched(cluster, Clock::default().now())).await.unwrap_or(false)
        {
            let cause = format!("another server on this store watches more of cluster {cluster}, such as {left_out}");
            return Err(Failure::could_not_run(cause).hint("give this one a store of its own, or stop the other first"));
        }
    }
    Ok(())
}
