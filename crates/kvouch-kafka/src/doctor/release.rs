//! Which release of Apache Kafka knows the same requests as a broker does.

use foldhash::HashMap;
use kacrab_protocol::generated::ApiKey;

/// Newest first: the releases, and a version of a request that came with the first of them.
const RELEASES: [(&str, ApiKey, i16); 13] = [
    ("4.3 or later", ApiKey::DescribeLogDirs, 5),
    ("4.2", ApiKey::OffsetFetch, 10),
    ("4.1", ApiKey::Fetch, 18),
    ("4.0", ApiKey::Metadata, 13),
    ("3.9", ApiKey::Fetch, 17),
    ("3.8", ApiKey::ListGroups, 5),
    ("3.7", ApiKey::Fetch, 16),
    ("3.5 or 3.6", ApiKey::Fetch, 15),
    ("3.1 to 3.4", ApiKey::Fetch, 13),
    ("3.0", ApiKey::OffsetFetch, 8),
    ("2.8", ApiKey::Metadata, 11),
    ("2.7", ApiKey::Fetch, 12),
    ("2.4 to 2.6", ApiKey::ApiVersions, 3),
];

#[derive(Debug)]
pub(super) struct Versions(pub HashMap<i16, (i16, i16)>);

impl Versions {
    pub fn offer(&self, key: ApiKey, version: i16) -> bool {
        self.0.get(&(key as i16)).is_some_and(|(_, highest)| *highest >= version)
    }

    pub fn release(&self) -> String {
        RELEASES
            .iter()
            .find(|(_, key, version)| self.offer(*key, *version))
            .map_or("before 2.4", |found| found.0)
            .into()
    }
}
