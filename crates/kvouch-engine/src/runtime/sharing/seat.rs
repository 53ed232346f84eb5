//! Our place in one cluster's group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Text;
use kvouch_kafka::{Cluster, ErrorKind, Member};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

const RETRY_IN: Duration = Duration::from_secs(1);
/// For brokers that lack the protocol or refuse us, which takes a person to change.
const RETRY_REFUSED_IN: Duration = Duration::from_secs(60);
/// After so long without the coordinator, another instance may well be able to read what we can't.
const KEPT_FOR: Duration = Duration::from_secs(15);
const LEAVING_PATIENCE: Duration = Duration::from_secs(2);

type Subscription = (Arc<Cluster>, Vec<Text>);
/// The partitions that are ours to read, by topic; none while we are not in the group.
type Partitions = Option<BTreeMap<Text, Vec<i32>>>;
pub(in crate::runtime) type Dealt = watch::Receiver<Partitions>;

/// An instance is a member once for each. The coordinator counts partitions, and would take one of receipts for as much work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runtime) enum Load {
    Records,
    Receipts,
}

/// To drop it leaves the group.
pub(super) struct Seat {
    subscription: watch::Sender<Subscription>,
    pub dealt: Dealt,
    task: JoinHandle<()>,
}

impl Seat {
    pub fn take(cluster: Text, group: &str, subscription: Subscription) -> Self {
        let ((subscription, subscribed), (deal, dealt)) = (watch::channel(subscription), watch::channel(None));
        Self { subscription, dealt, task: tokio::spawn(keep(cluster, Member::new(group), subscribed, deal)) }
    }

    pub fn follow(&self, subscription: Subscription) {
        self.subscription.send_replace(subscription);
    }

    pub async fn leave(self) {
        drop(self.subscription);
        timeout(LEAVING_PATIENCE, self.task).await.ok();
    }
}

async fn keep(
    name: Text,
    mut member: Member,
    mut subscribed: watch::Receiver<Subscription>,
    deal: watch::Sender<Partitions>,
) {
    let (mut heard_at, mut has_told) = (Instant::now(), false);
    loop {
        let (cluster, topics) = subscribed.borrow_and_update().clone();
        let pause = match member.heartbeat(&cluster, &topics).await {
            Ok(beat) => {
                (heard_at, has_told) = (Instant::now(), false);
                deal.send_replace(Some(beat.partitions));
                beat.next_in
            }
            Err(error) => {
                let is_refused = matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Denied);
                if (is_refused || heard_at.elapsed() > KEPT_FOR) && !std::mem::replace(&mut has_told, true) {
                    deal.send_replace(None);
                    tracing::warn!(cluster = &*name, %error, "the coordinator deals out no partitions, so they are not spread");
                }
                if is_refused { RETRY_REFUSED_IN } else { RETRY_IN }
            }
        };
        if let Ok(Err(_dropped)) = timeout(pause, subscribed.changed()).await {
            member.leave(&cluster).await.unwrap_or_else(|error| tracing::debug!(%error, "the group was not left"));
            return;
        }
    }
}
