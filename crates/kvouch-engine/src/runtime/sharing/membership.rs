//! This instance as a member of one cluster's group, whose coordinator assigns it partitions to read.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Text;
use kvouch_kafka::{Cluster, ErrorKind};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use crate::runtime::context::{Context, Member};
use crate::runtime::grants::RETRY_IN;

/// For brokers that lack the protocol or refuse us, which takes a person to change.
const RETRY_REFUSED_IN: Duration = Duration::from_secs(60);
/// After so long without the coordinator, another instance may well be able to read what we can't.
const ASSIGNMENT_LIFE: Duration = Duration::from_secs(15);

type Subscription = (Arc<Cluster>, Vec<Text>);

/// Dropping it leaves the group.
pub(super) struct GroupMembership {
    subscription: watch::Sender<Subscription>,
    task: JoinHandle<()>,
}

impl GroupMembership {
    pub fn join(context: Arc<Context>, key: (Text, Member), group: &str, subscription: Subscription) -> Self {
        let (subscription, subscribed) = watch::channel(subscription);
        context.status().assignments.insert(key.clone(), None);
        Self {
            subscription,
            task: tokio::spawn(send_heartbeats(context, key, kvouch_kafka::Member::new(group), subscribed)),
        }
    }

    pub fn subscribe(&self, subscription: Subscription) {
        self.subscription.send_replace(subscription);
    }

    pub async fn leave(self) {
        drop(self.subscription);
        self.task.await.ok();
    }
}

async fn send_heartbeats(
    context: Arc<Context>,
    key: (Text, Member),
    mut member: kvouch_kafka::Member,
    mut subscribed: watch::Receiver<Subscription>,
) {
    let assign = |partitions| context.status().assignments.get_mut(&key).map_or((), |own| *own = partitions);
    let (mut heard_at, mut has_warned) = (Instant::now(), false);
    loop {
        let (cluster, topics) = subscribed.borrow_and_update().clone();
        let pause = match member.heartbeat(&cluster, &topics).await {
            Ok(beat) => {
                (heard_at, has_warned) = (Instant::now(), false);
                assign(Some(beat.partitions));
                beat.next_in
            }
            Err(error) => {
                let is_refused = matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Denied);
                if (is_refused || heard_at.elapsed() > ASSIGNMENT_LIFE) && !std::mem::replace(&mut has_warned, true) {
                    assign(None);
                    tracing::warn!(cluster = &*key.0, %error, "the coordinator assigns no partitions, so they are not spread");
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
