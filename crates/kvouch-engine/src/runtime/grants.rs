//! Which duties this instance wants, and which it has been granted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kvouch_store::{Duty, Epoch, Store, StoreError, with_timeout};
use tokio::sync::watch;

pub(super) const RETRY_IN: Duration = Duration::from_secs(1);

/// What the supervisor asks for.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Wants {
    pub duties: BTreeSet<Duty>,
    /// Those of `duties` that have left the config, and are wanted only to close their alerts.
    pub removed: BTreeSet<Duty>,
    /// The duties whose jobs still run under an epoch. Their locks are kept until they have stored their last results.
    pub held: BTreeSet<Duty>,
    /// A hash of the config's duties, SLAs and receivers, on which instances that share must agree.
    pub fingerprint: u32,
}

#[derive(Clone, Default)]
pub(super) struct Grants {
    pub epochs: BTreeMap<Duty, Epoch>,
    /// Where instances share the work, the duties that can't be claimed and that nobody else is known to run. Their jobs
    /// run without the store, so that pages still go out.
    pub unclaimed: BTreeSet<Duty>,
    /// Why duties can't be claimed.
    pub problem: Option<StoreError>,
    /// The fingerprint that all instances have had for a while.
    pub agreed: Option<u32>,
}

/// Claims every wanted duty, for a server that does not share its work. Ends with an error that can't pass.
pub(super) async fn claim_all(
    store: Store,
    mut wants: watch::Receiver<Wants>,
    grants: watch::Sender<Grants>,
) -> StoreError {
    loop {
        let wanted = wants.borrow_and_update().clone();
        let mut epochs = grants.borrow().epochs.clone();
        epochs.retain(|duty, _| wanted.duties.contains(duty) || wanted.held.contains(duty));
        let problem = match claim_missing(&store, &wanted.duties, &mut epochs).await {
            Err(error) if !error.is_transient() => return error,
            claimed => claimed.err(),
        };
        let pause = if problem.is_some() { RETRY_IN } else { Duration::MAX };
        grants.send_replace(Grants { epochs, problem, unclaimed: BTreeSet::new(), agreed: Some(wanted.fingerprint) });
        if let Ok(Err(_)) = tokio::time::timeout(pause, wants.changed()).await {
            return std::future::pending().await;
        }
    }
}

async fn claim_missing(
    store: &Store,
    duties: &BTreeSet<Duty>,
    epochs: &mut BTreeMap<Duty, Epoch>,
) -> Result<(), StoreError> {
    // A migration may take long, so it has no time limit.
    store.ready().await?;
    // A claim would fence the instances that share this store.
    if epochs.is_empty()
        && let Ok(table) = with_timeout(async { store.locks().await?.lock_table().await }).await
        && table.fingerprints > 0
    {
        return Err(StoreError::BadInput(format!("other instances share {}: pass their --share", store.name())));
    }
    for duty in duties {
        if !epochs.contains_key(duty) {
            epochs.insert(duty.clone(), with_timeout(store.claim(duty)).await?);
        }
    }
    Ok(())
}
