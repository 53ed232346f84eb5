//! An encrypted stream whose first read explains an alert.
//!
//! With TLS 1.3 the client's handshake ends before the broker has judged its certificate, so a refusal comes in place
//! of the first reply.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::failure;
use super::identity::CertResolver;

pub(super) struct ExplainingStream {
    stream: TlsStream<TcpStream>,
    /// The broker's name and what we sent it, until the first read.
    unconfirmed: Option<(String, Arc<CertResolver>)>,
}

impl ExplainingStream {
    pub fn new(stream: TlsStream<TcpStream>, peer: &str, resolver: Arc<CertResolver>) -> Self {
        Self { stream, unconfirmed: Some((peer.into(), resolver)) }
    }
}

impl AsyncRead for ExplainingStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let outcome = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        let first = self.unconfirmed.take();
        Poll::Ready(outcome.map_err(|error| {
            let explained = first.and_then(|(peer, resolver)| failure::explain(&error, &peer, resolver.sent()));
            explained.map_or(error, io::Error::other)
        }))
    }
}

impl AsyncWrite for ExplainingStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
