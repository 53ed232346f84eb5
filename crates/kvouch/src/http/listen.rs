//! Accepts connections, with or without TLS, and bounds how long they last.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::TryFutureExt;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::connections::{Connections, Phase, Slot};

const LARGEST_HEAD: usize = 64 << 10;
/// The time allowed for a TLS handshake, and for the head of a request. So it also ends an idle connection.
const HEAD_TIME: Duration = Duration::from_secs(30);
/// After this, a connection may finish its answer within `LAST_ANSWER`. So a client that stops reading can't keep it.
const CONNECTION_LIFE: Duration = Duration::from_secs(300);
const LAST_ANSWER: Duration = Duration::from_secs(330);

/// `tls` is asked for each connection, since a reload may bring a new certificate.
pub async fn serve(listener: TcpListener, router: Router, tls: impl Fn() -> Option<TlsAcceptor>) {
    let connections = Arc::new(Connections::default());
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        stream.set_nodelay(true).ok();
        let (slot, router, tls) = (Arc::new(connections.admit().await), router.clone(), tls());
        tokio::spawn(async move {
            let serving = async {
                match tls {
                    None => serve_connection(stream, router, &slot).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) = timeout(HEAD_TIME, tls.accept(stream)).await {
                            serve_connection(stream, router, &slot).await;
                        }
                    }
                }
            };
            tokio::select! {
                biased;
                () = slot.evicted() => {}
                () = serving => {}
            }
        });
    }
}

/// Marks a connection as idle when the body of its answer is dropped.
struct Answering(Arc<Slot>);

impl Drop for Answering {
    fn drop(&mut self) {
        self.0.enter(Phase::Idle);
    }
}

/// Errors are not logged, since any client can cause them at will.
async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    slot: &Arc<Slot>,
) {
    let (router, slot) = (TowerToHyperService::new(router), slot.clone());
    let service = service_fn(move |mut request: Request<Incoming>| {
        // `guard::set_limits` marks the connection as working, once the request's body has arrived too.
        request.extensions_mut().insert(slot.clone());
        let slot = slot.clone();
        router.call(request).map_ok(|response| {
            slot.enter(Phase::Answering);
            let answering = Answering(slot);
            // Of the adapters that can own a value, only this one keeps the body's known length.
            response.map(|body| {
                body.map_err(move |error| {
                    let _owned = &answering;
                    error
                })
            })
        })
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(LARGEST_HEAD);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    if timeout(CONNECTION_LIFE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        timeout(LAST_ANSWER, connection).await.ok();
    }
}
