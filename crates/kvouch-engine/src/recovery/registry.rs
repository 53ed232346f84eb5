//! Fetches schemas from a Schema Registry.

use std::time::Duration;

use apache_avro::Schema;
use reqwest::{StatusCode, Url};
use serde::Deserialize;

use kvouch_net::http::client_for;

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 4 << 20;
const MOST_REFERENCES: usize = 100;

#[derive(Clone)]
pub struct Registry {
    url: Url,
    login: Option<(String, String)>,
}

pub(super) enum Format {
    /// With the schemas that it refers to.
    Avro(Box<Schema>, Vec<Schema>),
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
    subject: String,
    version: i64,
}

impl Registry {
    pub fn new(url: &str, login: Option<(String, String)>) -> Result<Self, String> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self { url: url.ok_or("the URL must start with http:// or https://")?, login })
    }

    pub(super) async fn format(&self, id: u32) -> Result<Format, String> {
        self.fetch(id).await.map_err(|why| format!("schema {id} of the Schema Registry: {why}"))
    }

    async fn fetch(&self, id: u32) -> Result<Format, String> {
        let Some(answer) = self.get(&["schemas", "ids", &id.to_string()]).await? else { return Ok(Format::Unknown) };
        match answer.schema_type.as_deref() {
            None | Some("AVRO") => {}
            Some("JSON") => return Ok(Format::Json),
            Some(other) => return Err(format!("it is {other}, and only Avro and JSON can be read")),
        }
        let (mut wanted, mut texts) = (answer.references, Vec::new());
        while let Some(Reference { subject, version }) = wanted.get(texts.len()).cloned() {
            let found = self.get(&["subjects", &subject, "versions", &version.to_string()]).await?;
            let found = found
                .filter(|_| texts.len() < MOST_REFERENCES)
                .ok_or_else(|| format!("its reference {subject} can't be followed"))?;
            texts.push(found.schema);
            found.references.into_iter().for_each(|more| wanted.extend((!wanted.contains(&more)).then_some(more)));
        }
        let (schema, referred) =
            Schema::parse_str_with_list(&answer.schema, &texts).map_err(|error| error.to_string())?;
        Ok(Format::Avro(schema.into(), referred))
    }

    async fn get(&self, path: &[&str]) -> Result<Option<Answer>, String> {
        let said = |error: reqwest::Error| kvouch_net::with_causes(&error.without_url());
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| "the URL has no path")?.pop_if_empty().extend(path);
        let mut request = client_for(&url).timeout(TIMEOUT).build().map_err(said)?.get(url);
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        let (mut response, mut body) = (request.send().await.map_err(said)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(said)? {
            if body.len() + chunk.len() > LARGEST_ANSWER {
                return Err(format!("the answer is longer than {} MiB", LARGEST_ANSWER >> 20));
            }
            body.extend(chunk);
        }
        // Any web server answers 404 for a path that it lacks, and only a registry with this code.
        let lacks_it = || {
            serde_json::from_slice::<serde_json::Value>(&body)
                .is_ok_and(|error| error["error_code"].as_u64().is_some_and(|code| code / 100 == 404))
        };
        match response.status() {
            StatusCode::OK => serde_json::from_slice(&body).map(Some).map_err(|_| "the answer is not a schema".into()),
            StatusCode::NOT_FOUND if lacks_it() => Ok(None),
            status => Err(format!("it answered {status}")),
        }
    }
}
