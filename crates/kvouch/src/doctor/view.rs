//! What `kvouch doctor` found, as tables or as `broker` and `feature` objects.

use std::io::Write;

use kvouch_core::words;
use kvouch_kafka::Error;
use kvouch_kafka::doctor::{BrokerCheck, Checkup, Feature, Works};
use schemars::JsonSchema;
use serde::Serialize;

use crate::console::table::Column::{Figure, Name, Word};
use crate::console::table::{Table, Tone, or_dash, paragraph};
use crate::console::{Console, Format};
use crate::exit::Failure;
use kvouch_engine::json::rounded;

/// A broker or bootstrap server that `doctor` has tried.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Broker")]
pub struct BrokerJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    /// The id that the broker gives for its cluster.
    cluster_id: Option<&'a str>,
    /// Null for a bootstrap server.
    broker: Option<i32>,
    /// As it was given or advertised.
    address: String,
    /// Whether kvouch could connect and log in.
    reachable: bool,
    /// As in `security.protocol`.
    security_protocol: &'static str,
    /// The TLS version and the SASL mechanism that were used.
    security: Option<String>,
    /// The release of Apache Kafka that knows the same requests. A broker does not tell its own.
    version: Option<&'a str>,
    /// The time of one request.
    round_trip_seconds: Option<f64>,
    reason: Option<String>,
    /// What to try next.
    hint: Option<&'a str>,
}

/// Something that kvouch needs of a cluster.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Feature")]
pub struct FeatureJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    /// Its name, such as `commits` or `records`.
    feature: &'static str,
    /// `yes`, `partly`, `no` or `unknown`.
    status: &'static str,
    /// Null where that could not be tried.
    works: Option<bool>,
    reason: &'a str,
    /// The ACLs and versions that it takes.
    needs: &'a [String],
}

pub fn show_checkup(console: &mut Console, cluster: &str, checkup: &Checkup) -> Result<(), Failure> {
    if console.format == Format::Table {
        return console.write(|out| write!(out, "{}{}", brokers(checkup), features(&checkup.features)));
    }
    console.json_lines(checkup.brokers.iter().map(|broker| {
        let (contact, error) = (broker.contact.as_ref().ok(), broker.contact.as_ref().err());
        BrokerJson {
            r#type: "broker",
            cluster,
            cluster_id: checkup.cluster_id.as_deref(),
            broker: broker.id,
            address: broker.address.to_string(),
            reachable: contact.is_some(),
            security_protocol: checkup.protocol,
            security: security(broker),
            version: contact.map(|contact| contact.release.as_str()),
            round_trip_seconds: contact.map(|contact| rounded(contact.round_trip_seconds)),
            reason: error.map(Error::to_string),
            hint: error.and_then(Error::hint),
        }
    }))?;
    console.json_lines(checkup.features.iter().map(|feature| FeatureJson {
        r#type: "feature",
        cluster,
        feature: feature.name,
        status: status(feature.works).1,
        works: (feature.works != Works::Unknown).then_some(feature.works == Works::Yes),
        reason: &feature.reason,
        needs: &feature.needs,
    }))
}

fn status(works: Works) -> (Tone, &'static str) {
    match works {
        Works::Yes => (Tone::Good, "yes"),
        Works::Partly => (Tone::Doubtful, "partly"),
        Works::No => (Tone::Bad, "no"),
        Works::Unknown => (Tone::Doubtful, "unknown"),
    }
}

fn security(broker: &BrokerCheck) -> Option<String> {
    let parts = &broker.contact.as_ref().ok()?.security;
    Some(if parts.is_empty() { "plain text, not authenticated".into() } else { parts.join("; ") })
}

fn brokers(checkup: &Checkup) -> String {
    let mut table = Table::new(&[
        Word("REACHED"),
        Word("BROKER"),
        Name("ADDRESS"),
        Word("KAFKA"),
        Figure("ROUND TRIP"),
        Name("SECURITY"),
    ]);
    let mut problems = String::new();
    for broker in &checkup.brokers {
        let contact = broker.contact.as_ref().ok();
        let (tone, reached) = status(if contact.is_some() { Works::Yes } else { Works::No });
        table.row(
            tone,
            [
                reached.into(),
                broker.id.map_or_else(|| "bootstrap".into(), |id| id.to_string()),
                broker.address.to_string(),
                or_dash(contact, |contact| contact.release.clone()),
                or_dash(contact, |contact| words::duration(contact.round_trip_seconds)),
                or_dash(security(broker), String::from),
            ],
        );
        // A failure of the whole check-up is reported once, as the command's error.
        let is_told =
            |error: &&Error| checkup.failure.as_ref().is_some_and(|failure| failure.message() == error.message());
        if let Some(error) = broker.contact.as_ref().err().filter(|error| !is_told(error)) {
            problems += &format!("\n{}", paragraph(&error.to_string()));
            problems.extend(error.hint().map(|hint| paragraph(&format!("hint: {hint}"))));
        }
    }
    table.finish() + &problems
}

fn features(features: &[Feature]) -> String {
    if features.is_empty() {
        return String::new();
    }
    let mut table = Table::new(&[Word("WORKS"), Word("FEATURE"), Name("DETAIL")]);
    for feature in features {
        let (tone, works) = status(feature.works);
        let needs =
            if feature.needs.is_empty() { String::new() } else { format!(". Needs {}", words::list(&feature.needs)) };
        table.row(tone, [works.into(), feature.name.into(), format!("{}{needs}", feature.reason)]);
    }
    format!("\n{}", table.finish())
}
