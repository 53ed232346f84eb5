//! Sends the AWS SDK's requests through our own HTTP client, with its limits and its rules for proxies and redirects.

use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::byte_stream::ByteStream;

use crate::error::{Error, Result};
use crate::security::sasl::http::{Endpoint, TIMEOUT, parse_url};

/// `hint` says what to do when a server refuses.
pub(super) fn client(hint: String) -> SharedHttpClient {
    http_client_fn(move |settings, _| {
        // The SDK gives the instance metadata service little time, since off EC2 nothing answers.
        let asked = settings.connect_timeout().zip(settings.read_timeout()).map(|(connect, read)| connect + read);
        SharedHttpConnector::new(Connector { timeout: asked.unwrap_or(TIMEOUT).min(TIMEOUT), hint: hint.clone() })
    })
}

#[derive(Debug, Clone)]
struct Connector {
    timeout: Duration,
    hint: String,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sending = self.clone().send(request);
        HttpConnectorFuture::new(async { sending.await.map_err(|error| ConnectorError::other(error.into(), None)) })
    }
}

impl Connector {
    /// A refusal is turned into an error here, since the SDK's error would quote the server's words.
    async fn send(self, request: HttpRequest) -> Result<HttpResponse> {
        let (head, body) = request.try_into_http1x().map_err(unusable)?.into_parts();
        let body = ByteStream::new(body).collect().await.map_err(unusable)?.into_bytes();
        let url = parse_url(&head.uri.to_string()).map_err(unusable)?;
        // Messages name only the origin: on ECS, whoever knows the path can fetch the credentials.
        let server = Endpoint::new("AWS", url.join("/").map_err(unusable)?, None).map_err(unusable)?;
        let request = server.request(head.method, url).headers(head.headers.clone()).body(body.clone());
        let reply = server.send(request.timeout(self.timeout)).await?;
        if !reply.status.is_success() {
            let sent = head.headers.values().map(|value| value.as_bytes()).chain([&body[..]]);
            let sent: Vec<&str> = sent.flat_map(str::from_utf8).filter(|text| !text.is_empty()).collect();
            let code = reply.body.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
            return Err(server.refusal(&reply, code, &sent, &self.hint));
        }
        let mut response = HttpResponse::new(reply.status.into(), reply.body.into());
        *response.headers_mut() = reply.headers.try_into().map_err(|_| server.malformed("has a malformed header"))?;
        Ok(response)
    }
}

/// The cause is dropped, since it may quote a URL.
fn unusable<E>(_: E) -> Error {
    Error::security("the URL of an AWS endpoint can't be used", "check the AWS_* variables and ~/.aws/config")
}
