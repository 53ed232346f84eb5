//! What a run has really met, as against what its seed planned.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Exercised {
    GroupOnOneTopic,
    PagesOnTwoHundredTopics,
    SharedTopic,
    BatchJob,
    TransactionMarkers,
    OpenTransaction,
    AddedPartition,
    OfflinePartition,
    Reset,
    Rewind,
    Backfill,
    DeletedGroup,
    PageForOddName,
    GroupThatStayedWell,
    SlowConsumer,
    StalledConsumer,
    OverdueRecord,
    TimestampLookup,
    ClusterOutage,
    StoreOutage,
    StartWithoutStore,
    AllWritesRefused,
    OneGroupRefused,
    PageDuringStoreFault,
    ReceiverError,
    RetryAfter,
    TimeOutAfterAccepting,
    SlackDigest,
    UnchangedReload,
    ReceiverAdded,
    ReceiverRemoved,
    ReceiverRerouted,
    ClusterRemovedDuringAlert,
    ClusterAddedBack,
    CleanRestart,
    Kill,
    UnstoredNewsLost,
    FigureInSentence,
}

#[derive(Clone, Default)]
pub struct Coverage(Arc<Mutex<BTreeSet<Exercised>>>);

impl Coverage {
    pub fn note(&self, what: Exercised) {
        self.0.lock().insert(what);
    }

    pub fn note_if(&self, happened: bool, what: Exercised) {
        if happened {
            self.note(what);
        }
    }

    pub fn all(&self) -> BTreeSet<Exercised> {
        self.0.lock().clone()
    }
}
