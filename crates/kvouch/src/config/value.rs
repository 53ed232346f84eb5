//! One value in the config: its variables are expanded, and it is parsed as the flag of the same meaning would be.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use jiff::tz::TimeZone;
use kvouch_core::Timestamp;
use kvouch_core::alert::Severity;
use kvouch_core::field::Field;
use kvouch_core::finding::Kind;
use kvouch_core::pattern::Pattern;
use kvouch_core::reconcile::{Mode, Truth};
use kvouch_core::span::{CalendarSpan, parse_duration, parse_positive_duration, parse_zone};
use kvouch_engine::reconcile::topic::Origin;
use kvouch_kafka::Address;
use kvouch_sources::value::{DateOrder, DecimalMark, EpochUnit, Factor, Tolerance};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde_saphyr::Spanned;

/// An error is the sentence that clap or serde shows, behind the flag or the place in the file.
pub trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

/// A duration above zero.
#[derive(Debug, Clone, Copy)]
pub struct Interval(pub Duration);

/// A fraction above 0, and at most 1.
#[derive(Debug, Clone, Copy)]
pub struct Share(pub f64);

#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

macro_rules! from_text {
    ($($type:ty: $parse:expr;)*) => {$(
        impl FromText for $type {
            fn from_text(text: &str) -> Result<Self, String> {
                $parse(text).map_err(|error| error.to_string())
            }
        }
    )*};
}

from_text! {
    String: str::parse::<String>;
    Secret: |text: &str| text.parse().map(Secret);
    Pattern: str::parse::<Pattern>;
    Field: str::parse::<Field>;
    Kind: str::parse::<Kind>;
    Tolerance: str::parse::<Tolerance>;
    Factor: str::parse::<Factor>;
    EpochUnit: str::parse::<EpochUnit>;
    Mode: str::parse::<Mode>;
    Truth: str::parse::<Truth>;
    Origin: str::parse::<Origin>;
    DecimalMark: str::parse::<DecimalMark>;
    DateOrder: str::parse::<DateOrder>;
    Timestamp: str::parse::<Timestamp>;
    CalendarSpan: str::parse::<CalendarSpan>;
    TimeZone: parse_zone;
    Duration: parse_duration;
    Interval: |text| parse_positive_duration(text).map(Interval);
    Vec<Address>: Address::parse_list;
}

impl FromText for Share {
    fn from_text(text: &str) -> Result<Self, String> {
        let share = text.trim().parse().ok().filter(|share| *share > 0.0 && *share <= 1.0).map(Self);
        share.ok_or_else(|| format!("{text:?} is not a share: write a number above 0 and at most 1, as in 0.75"))
    }
}

impl FromText for SocketAddr {
    fn from_text(text: &str) -> Result<Self, String> {
        // As in other servers, a port alone means every address.
        let whole = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.into() };
        let address = whole.to_socket_addrs().ok().and_then(|found| found.min_by_key(Self::is_ipv6));
        address.ok_or_else(|| format!("{text:?} is not an address to listen on: write HOST:PORT, as in 127.0.0.1:9380"))
    }
}

pub fn is_kafka_name(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// The name under which instances share their work. Their Kafka group's name ends with it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShareName(pub String);

impl FromText for ShareName {
    fn from_text(text: &str) -> Result<Self, String> {
        match is_kafka_name(text, 100) {
            true => Ok(Self(text.into())),
            false => Err(format!(
                "{text:?} can't name a group: write up to 100 letters, digits, dots, dashes or underscores"
            )),
        }
    }
}

impl FromText for Severity {
    fn from_text(text: &str) -> Result<Self, String> {
        let severity = [Self::Page, Self::Ticket].into_iter().find(|one| one.name().eq_ignore_ascii_case(text.trim()));
        severity.ok_or_else(|| format!("{text:?} is not a severity: write page or ticket"))
    }
}

/// A value, with its place in the file.
#[derive(Debug, Clone)]
pub struct Value<T> {
    pub value: T,
    pub line: u64,
    pub column: u64,
}

/// For a key that may be left out, but not left empty: that would silently drop a deadline or widen a match.
pub fn filled<'de, D: Deserializer<'de>, T: FromText>(deserializer: D) -> Result<Option<Value<T>>, D::Error> {
    Option::deserialize(deserializer)?
        .map(Some)
        .ok_or_else(|| de::Error::custom("this key has no value: give it one, or remove it"))
}

pub fn get<T: Clone>(value: &Option<Value<T>>) -> Option<T> {
    value.as_ref().map(|value| value.value.clone())
}

/// A list of values, or a single one without the brackets.
#[derive(Debug, Clone)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

struct Parsed<T>(T);

struct ValuesVisitor<T>(PhantomData<T>);

impl<'de, T: FromText> Visitor<'de> for ValuesVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, or a list of texts")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
        Ok(List(vec![parse(text).map_err(E::custom)?]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<List<T>, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Parsed(value)| value))
            .collect::<Result<_, _>>()
            .map(List)
    }
}

impl<'de, T: FromText> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValuesVisitor(PhantomData))
    }
}

impl<'de, T: FromText> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse(&String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

impl<'de, T: FromText> Deserialize<'de> for Value<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value: Parsed(value), referenced, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { value, line: referenced.line(), column: referenced.column() })
    }
}

impl<T> JsonSchema for Value<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

impl<T> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "List".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["array", "string"], "items": { "type": "string" } })
    }
}

fn parse<T: FromText>(text: &str) -> Result<T, String> {
    T::from_text(&expand(text, |name| std::env::var(name).ok()).map_err(|error| error.to_string())?)
}

/// Tells the error about a missing variable from others, once serde has made text of it.
pub const NOT_SET: &str = "is not set";

/// Never quotes the value, which may be a password.
#[derive(Debug, PartialEq, thiserror::Error)]
enum VariableError {
    #[error("a `${{` is not followed by a variable's name and `}}`: write `$${{` to mean the characters")]
    Malformed,
    #[error("the variable {0} {NOT_SET}")]
    Unset(String),
}

/// Replaces `${NAME}` and `${NAME:-default}`; `$${` stands for `${`. This is done to each value after the YAML is read,
/// so that what a variable holds stays text.
fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, VariableError> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            (expanded, rest) = (expanded + before + "${", after);
            continue;
        }
        // `${file:…}` and its like are for Kafka's config providers.
        if after
            .split_once(':')
            .is_some_and(|(name, rest)| ["env", "file", "dir", "directory"].contains(&name) && !rest.starts_with('-'))
        {
            (expanded, rest) = (expanded + before + "${", after);
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or(VariableError::Malformed)?;
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(VariableError::Malformed);
        }
        let value = variable(name).filter(|value| !value.is_empty() || default.is_none()).or(default.map(String::from));
        (expanded, rest) = (expanded + before + &value.ok_or_else(|| VariableError::Unset(name.into()))?, after);
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_once() {
        let variable = |name: &str| (name == "A").then(|| "x: ${B}".to_owned());
        let cases = [("${A}-${A}", "x: ${B}-x: ${B}"), ("${B:-1h}", "1h"), ("$${A} $A $", "${A} $A $")];
        for (text, expected) in cases {
            assert_eq!(expand(text, variable).as_deref(), Ok(expected));
        }
        assert_eq!(expand("${B}", variable), Err(VariableError::Unset("B".into())));
        assert!(expand("pa${ss word", variable).is_err_and(|error| !error.to_string().contains("word")));
    }
}
