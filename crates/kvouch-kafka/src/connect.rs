//! Opens a connection: encrypts it, agrees on versions, and authenticates.

use std::sync::Arc;

use kacrab_protocol::generated::{ApiKey, ApiVersionsRequestData, ApiVersionsResponseData, ErrorCode};
use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Connection, Stream, socket, text, timed_out};
use crate::{Address, Settings};

/// Kafka 2.4 and later know v3. An older broker refuses it in the format of v0, which every broker knows.
const API_VERSIONS: [i16; 2] = [3, 0];
/// The share of a session after which a new connection takes over. Requests under way end on the old one.
const RENEW_AFTER: f64 = 0.7;

/// `peer` names the broker in messages.
pub(crate) async fn open(address: &Address, peer: Arc<str>, settings: &Settings) -> Result<Connection> {
    let opening = async {
        let stream = socket::connect(address).await.map_err(|error| {
            Error::new(ErrorKind::Unreachable, format!("cannot connect to {peer}: {error}"))
                .with_hint("check the host and port, and that the broker is running")
        })?;
        let (stream, encryption): (Box<dyn Stream>, _) = match &settings.security.tls {
            Some(tls) => tls.connect(stream, address, &peer).await.map(|(stream, how)| (stream, Some(how)))?,
            None => (Box::new(stream), None),
        };
        let mut connection = Connection::new(stream, peer.clone(), &settings.client_id, settings.timeout);
        connection.security.extend(encryption);
        negotiate(&mut connection).await?;
        if let Some(sasl) = &settings.security.sasl {
            let started = Instant::now();
            let session = sasl.authenticate(&connection, address).await?;
            connection.security.push(session.description);
            connection.renew_at =
                session.lifetime.and_then(|lifetime| started.checked_add(lifetime.mul_f64(RENEW_AFTER)));
        }
        Ok(connection)
    };
    tokio::time::timeout(settings.timeout, opening).await.unwrap_or_else(|_| Err(timed_out(&peer, settings.timeout)))
}

async fn negotiate(connection: &mut Connection) -> Result<()> {
    for version in API_VERSIONS {
        let mut request = ApiVersionsRequestData::default();
        if version >= 3 {
            request.client_software_name = text("kvouch");
            request.client_software_version = text(env!("CARGO_PKG_VERSION"));
        }
        let mut body =
            connection.exchange(ApiKey::ApiVersions, version, |buffer| request.write(buffer, version)).await?;
        if body.starts_with(&ErrorCode::UnsupportedVersion.code().to_be_bytes()) {
            continue;
        }
        let response = ApiVersionsResponseData::read(&mut body, version)
            .map_err(|error| connection.malformed(ApiKey::ApiVersions, &error))?;
        Error::check(response.error_code, format_args!("ask {} for its versions", connection.peer), "no ACL")?;
        connection.versions =
            response.api_keys.iter().map(|api| (api.api_key, (api.min_version, api.max_version))).collect();
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unsupported, format!("{} refuses to say which requests it knows", connection.peer)))
}
