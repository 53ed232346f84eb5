//! Accepts connections, with or without TLS, and bounds how many there are and how long they last.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

const MOST_CONNECTIONS: usize = 256;
const LARGEST_HEAD: usize = 64 << 10;
/// For a TLS handshake, and for the head of a request. It also ends a connection that is idle.
const HEAD_TIME: Duration = Duration::from_secs(30);
/// After this, a connection may finish its answer within `LAST_ANSWER`. So a client that stops reading can't keep it.
const CONNECTION_LIFE: Duration = Duration::from_secs(300);
const LAST_ANSWER: Duration = Duration::from_secs(330);

/// `tls` is asked for each connection, since a reload may bring a new certificate.
pub async fn serve(listener: TcpListener, router: Router, tls: impl Fn() -> Option<TlsAcceptor>) {
    let slots = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        stream.set_nodelay(true).ok();
        let (router, tls) = (router.clone(), tls());
        tokio::spawn(async move {
            match tls {
                None => converse(stream, router).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(HEAD_TIME, tls.accept(stream)).await {
                        converse(stream, router).await;
                    }
                }
            }
            drop(slot);
        });
    }
}

/// How a connection ends is the client's affair, so its errors are not logged.
async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(LARGEST_HEAD);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if timeout(CONNECTION_LIFE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        timeout(LAST_ANSWER, connection).await.ok();
    }
}
