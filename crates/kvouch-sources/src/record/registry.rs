//! Fetches schemas from a Schema Registry.

use std::time::Duration;

use kvouch_net::http::client_for;
use reqwest::{StatusCode, Url};
use serde::Deserialize;

use super::avro::AvroSchema;
use super::protobuf::ProtobufSchema;

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 4 << 20;
const MOST_REFERENCES: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("the URL must start with http:// or https://")]
    Url,
    #[error("{}", kvouch_net::with_causes(.0))]
    Request(reqwest::Error),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("the answer is longer than {} MiB", LARGEST_ANSWER >> 20)]
    TooLong,
    #[error("the answer is not a schema")]
    NoSchema,
    #[error("it is {0}, and only Avro, Protobuf and JSON can be read")]
    Unsupported(String),
    #[error("its reference {0} can't be followed")]
    Reference(String),
    #[error(transparent)]
    Runtime(std::io::Error),
    #[error(transparent)]
    Avro(#[from] apache_avro::Error),
    #[error(transparent)]
    Protobuf(#[from] protox::Error),
}

#[derive(Clone)]
pub struct Registry {
    url: Url,
    login: Option<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SchemaId {
    Number(u32),
    Guid(uuid::Uuid),
}

impl SchemaId {
    /// Takes it off the start of a value or of a header.
    pub(super) fn take(bytes: &mut &[u8]) -> Option<Self> {
        match bytes.split_off_first()? {
            0 => Some(Self::Number(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))),
            1 => Some(Self::Guid(uuid::Uuid::from_slice(bytes.split_off(..16)?).ok()?)),
            _ => None,
        }
    }
}

impl std::fmt::Display for SchemaId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

pub enum Format {
    Avro(AvroSchema),
    Protobuf(ProtobufSchema),
    Json,
    /// The registry has no such schema, so the value only looks as if it had one.
    Unknown,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Deserialize, PartialEq, Clone)]
struct Reference {
    #[serde(default)]
    name: String,
    subject: String,
    version: i64,
}

/// Shows no credentials.
impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Registry({:?})", self.host())
    }
}

impl Registry {
    pub fn new(url: &str, login: Option<(String, String)>) -> Result<Self, RegistryError> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self { url: url.ok_or(RegistryError::Url)?, login })
    }

    pub(crate) fn host(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// A scan's visitors can't await, so the request runs on a thread of its own.
    pub(crate) fn fetch_blocking(&self, id: SchemaId) -> Result<Format, RegistryError> {
        let fetch = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(RegistryError::Runtime)?.block_on(self.fetch(id))
        };
        std::thread::scope(|scope| scope.spawn(fetch).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    async fn fetch(&self, id: SchemaId) -> Result<Format, RegistryError> {
        let route = if matches!(id, SchemaId::Number(_)) { "ids" } else { "guids" };
        let Some(answer) = self.get(&["schemas", route, &id.to_string()]).await? else { return Ok(Format::Unknown) };
        // Some registries leave the type out.
        let is_protobuf = match answer.schema_type.as_deref() {
            None | Some("AVRO") => !answer.schema.trim_start().starts_with(['{', '[', '"']),
            Some("PROTOBUF") => true,
            Some("JSON") => return Ok(Format::Json),
            Some(other) => return Err(RegistryError::Unsupported(other.into())),
        };
        // Each schema is listed once all that it refers to are.
        let (mut open, mut seen, mut files) = (vec![(String::new(), answer)], Vec::new(), Vec::new());
        while let Some((_, last)) = open.last_mut() {
            match last.references.pop() {
                Some(reference) if seen.contains(&reference) => {}
                Some(reference) => {
                    let found =
                        self.get(&["subjects", &reference.subject, "versions", &reference.version.to_string()]).await?;
                    let found = found.filter(|_| seen.len() < MOST_REFERENCES);
                    open.push((
                        reference.name.clone(),
                        found.ok_or_else(|| RegistryError::Reference(reference.subject.clone()))?,
                    ));
                    seen.push(reference);
                }
                None => files.extend(open.pop().map(|(name, done)| (name, done.schema))),
            }
        }
        if is_protobuf {
            return Ok(Format::Protobuf(ProtobufSchema::parse(files)?));
        }
        let texts = Vec::from_iter(files.into_iter().map(|(_, text)| text));
        Ok(Format::Avro(AvroSchema::parse(&texts).ok_or(RegistryError::NoSchema)??))
    }

    async fn get(&self, path: &[&str]) -> Result<Option<Answer>, RegistryError> {
        let said = |error: reqwest::Error| RegistryError::Request(error.without_url());
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| RegistryError::Url)?.pop_if_empty().extend(path);
        // A schema may refer to a version that has been deleted since.
        url.set_query((path[0] == "subjects").then_some("deleted=true"));
        let mut request = client_for(&url).timeout(TIMEOUT).build().map_err(said)?.get(url);
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        let (mut response, mut body) = (request.send().await.map_err(said)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(said)? {
            if body.len() + chunk.len() > LARGEST_ANSWER {
                return Err(RegistryError::TooLong);
            }
            body.extend(chunk);
        }
        // Any web server answers 404 for a path that it lacks, and only a registry with this code.
        let lacks_it = || {
            serde_json::from_slice::<serde_json::Value>(&body)
                .is_ok_and(|error| error["error_code"].as_u64().is_some_and(|code| code / 100 == 404))
        };
        match response.status() {
            StatusCode::OK => serde_json::from_slice(&body).map(Some).map_err(|_| RegistryError::NoSchema),
            StatusCode::NOT_FOUND if lacks_it() => Ok(None),
            status => Err(RegistryError::Status(status)),
        }
    }
}
