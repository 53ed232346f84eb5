//! Hands on the alerts that never reached a receiver which has since left the config.
//!
//! A new receiver is told what is firing in any case. This covers the incidents that began and ended while the old one
//! was broken, and of which nobody might otherwise hear.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use kvouch_store::with_timeout;

use super::job::Job;
use super::job_state::JobState;
use super::open_alerts::{Change, routes};
use crate::notify::{Destination, Notification};

impl<J: Job> JobState<J> {
    pub async fn hand_on_stranded(&mut self) {
        let (context, cluster) = (self.context.clone(), self.id.cluster());
        let has_store = self.writer.status.borrow().problem.is_none();
        let stranded = if has_store { context.outbox.stranded(&self.origin) } else { Vec::new() };
        if stranded.is_empty() {
            return;
        }
        // An end is addressed to all who were told of the alert.
        let ends = stranded.iter().map(|[_, end]| end.key.clone()).collect();
        let Ok(told) = with_timeout(context.options.store.recipients(ends)).await else { return };
        let (receivers, mut changes) = (context.outbox.receivers(), Vec::new());
        let present =
            |(key, name, fingerprint)| Some((key, Destination { name, fingerprint }.among(&receivers)?.name.clone()));
        let told: HashSet<_> = told.into_iter().filter_map(present).collect();
        // Alertmanager would take an old end for that of the same fault's present page, which tells of the trouble anyway.
        let firing_now: HashSet<_> = self.open.firing().map(|alert| (&alert.subject, alert.kind)).collect();
        let mut handed_on = HashSet::default();
        for pair @ [firing, end] in &stranded {
            if firing_now.contains(&(&firing.alert.subject, firing.alert.kind)) {
                continue;
            }
            let mut untold = routes(cluster, &receivers, &firing.alert);
            handed_on.extend(pair.iter().filter(|_| !untold.is_empty()).map(|one| one.key.clone()));
            untold.retain(|to| !told.contains(&(end.key.clone(), to.name.clone())));
            changes.extend(pair.iter().filter(|_| !untold.is_empty()).map(|one| Change {
                notification: Arc::new(Notification {
                    key: one.key.clone(),
                    ..Notification::new(cluster.into(), one.alert.clone())
                }),
                receivers: untold.clone(),
                joins_trail: false,
                told: None,
            }));
        }
        if changes.is_empty() || self.announce(changes, BTreeMap::new(), |_| false).await {
            context.outbox.drop_stranded(&handed_on);
        }
    }
}
