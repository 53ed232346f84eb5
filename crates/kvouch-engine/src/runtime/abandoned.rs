//! Finds the alerts that an earlier server has left firing in Alertmanager, and of which the store knows nothing. Such
//! an alert would swallow the next page about the same fault.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::cache::JobId;
use super::context::Context;
use super::job::Job;
use super::open_alerts::{OpenAlert, identity};
use crate::notify::{ListedAlert, REPEATED_WITHIN};

pub(super) async fn find<J: Job>(id: JobId, context: Arc<Context>) -> Vec<OpenAlert> {
    let receivers = context.outbox.receivers();
    let list = || join_all(receivers.iter().map(|one| one.listed_alerts(id.cluster()).map(Option::unwrap_or_default)));
    let mut earlier = list().await;
    earlier.iter_mut().for_each(|all| all.retain(|one| J::is_own(&id, id.cluster(), &one.alert)));
    if earlier.iter().all(Vec::is_empty) {
        return Vec::new();
    }
    sleep(REPEATED_WITHIN).await;
    let mut found = HashMap::<_, OpenAlert>::default();
    for ((receiver, earlier), later) in receivers.iter().zip(earlier).zip(list().await) {
        let updated: HashMap<_, _> = later.into_iter().map(|one| (identity(&one.alert), one.updated_at)).collect();
        for ListedAlert { alert, updated_at, .. } in earlier {
            if updated.get(&identity(&alert)) == Some(&updated_at) {
                let open = found.entry(identity(&alert)).or_insert(OpenAlert { alert, told: Vec::new() });
                open.told.push(receiver.destination());
            }
        }
    }
    found.into_values().collect()
}
