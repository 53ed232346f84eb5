//! Where in a record a column's value is.

use std::fmt;
use std::str::FromStr;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// A path of names and indexes. An empty one is the whole value, or the whole key.
    Value(Vec<String>),
    Key(Vec<String>),
    Header(String),
    Topic,
    Partition,
    Offset,
    Timestamp,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is no part of a record: write value:/json/pointer, key, key:/json/pointer, header:NAME, topic, partition, offset or timestamp"
)]
pub struct BadOrigin(String);

/// A name without its letter case, underscores and hyphens, so that `customerId` is `customer_id`.
pub(super) fn plain_name(name: &str) -> String {
    name.chars().filter(|c| !"_- ".contains(*c)).flat_map(char::to_lowercase).collect()
}

impl Origin {
    /// What a column of this name holds in the tables that sinks write. A name such as `offset` says that only in a key.
    pub(super) fn coordinate(column: &str, is_key: bool) -> Option<Self> {
        let name = plain_name(column);
        match ["connect", "kafka"].iter().find_map(|prefix| name.strip_prefix(prefix)).or(is_key.then_some(&name))? {
            "topic" => Some(Self::Topic),
            "partition" => Some(Self::Partition),
            "offset" => Some(Self::Offset),
            _ => None,
        }
    }
}

impl FromStr for Origin {
    type Err = BadOrigin;

    fn from_str(text: &str) -> Result<Self, BadOrigin> {
        let (part, rest) = text.split_once(':').map_or((text, ""), |(part, rest)| (part, rest.trim()));
        let path = || rest.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
        let is_pointer = rest.is_empty() || rest.starts_with('/');
        match (&*part.trim().to_lowercase(), rest) {
            ("value", _) if is_pointer => Ok(Self::Value(path())),
            ("key", _) if is_pointer => Ok(Self::Key(path())),
            ("header", name) if !name.is_empty() => Ok(Self::Header(name.into())),
            ("topic", "") => Ok(Self::Topic),
            ("partition", "") => Ok(Self::Partition),
            ("offset", "") => Ok(Self::Offset),
            ("timestamp", "") => Ok(Self::Timestamp),
            _ => Err(BadOrigin(text.into())),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pointer = |path: &[String]| {
            let steps =
                String::from_iter(path.iter().map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1"))));
            if steps.is_empty() { steps } else { format!(":{steps}") }
        };
        match self {
            Self::Value(path) => write!(f, "value{}", pointer(path)),
            Self::Key(path) => write!(f, "key{}", pointer(path)),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Topic => f.write_str("topic"),
            Self::Partition => f.write_str("partition"),
            Self::Offset => f.write_str("offset"),
            Self::Timestamp => f.write_str("timestamp"),
        }
    }
}
