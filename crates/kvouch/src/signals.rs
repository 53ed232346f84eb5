//! The signals that end a command.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::exit::Failure;

/// Ctrl-C, or a supervisor's request to stop.
pub struct Stop(Vec<Signal>);

impl Stop {
    pub fn listen() -> Result<Self, Failure> {
        Self::listen_also(None)
    }

    pub fn listen_also(more: Option<SignalKind>) -> Result<Self, Failure> {
        let listen =
            |kind| signal(kind).map_err(|error| Failure::could_not_run(format!("cannot listen for signals: {error}")));
        [SignalKind::interrupt(), SignalKind::terminate()]
            .into_iter()
            .chain(more)
            .map(listen)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            _ = futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))) => None,
        }
    }
}
