//! A reply that its caller reads from the socket, piece by piece.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::ReadHalf;
use tokio::sync::oneshot;

use super::frame::{Stream, cut_off, read_more, timed_out};
use crate::error::{Error, Result};

/// The first error on a connection.
pub(super) type Failure = Arc<OnceLock<Error>>;
pub(super) type Reader = ReadHalf<Box<dyn Stream>>;

/// Later replies wait until this one is finished. Dropping it unfinished closes the connection.
pub(crate) struct Incoming {
    pub(super) stream: Reader,
    pub(super) length: usize,
    pub(super) left: usize,
    pub(super) give_back: oneshot::Sender<Reader>,
    pub(super) peer: Arc<str>,
    pub(super) timeout: Duration,
    pub(super) failure: Failure,
}

impl Incoming {
    pub fn left(&self) -> usize {
        self.left
    }

    /// Appends this many bytes, or all that are left.
    pub async fn read(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> Result<()> {
        let (before, bytes) = (buffer.len(), bytes.min(self.left));
        let read = tokio::time::timeout(self.timeout, read_more(&mut self.stream, buffer, bytes)).await;
        self.left -= buffer.len() - before;
        let error = match read {
            Ok(true) => return Ok(()),
            Ok(false) => cut_off(&self.peer, self.length - self.left, self.length),
            Err(_) => timed_out(&self.peer, self.timeout),
        };
        Err(self.failure.get_or_init(|| error).clone())
    }

    /// Appends all that is left.
    pub async fn finish(mut self, buffer: &mut Vec<u8>) -> Result<()> {
        self.read(buffer, self.left).await?;
        drop(self.give_back.send(self.stream));
        Ok(())
    }
}
