//! Looks in the sample for a place that may hold a column's value where the mapping finds none: a nested field, a header,
//! or a field that was written beside the old one for a while.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use kvouch_sources::json_fields::each_field;

use super::origin::plain_name;
use super::{MappedColumn, Origin};

const DEEPEST_FIELD: usize = 4;
const MOST_PLACES: usize = 200;
/// Such values are often equal by chance.
const COMMON_VALUES: [&str; 5] = ["true", "false", "0", "1", "\"\""];
/// An earlier date, such as a birthday, is hardly when a row was written.
const FIRST_RECENT_YEAR: i16 = 2017;
/// The first digits of the seconds since 1970, from that year to 2033.
const RECENT_EPOCHS: [&str; 5] = ["15", "16", "17", "18", "19"];

/// One record's values that are not null. A header is a path of two, whose first is empty.
#[derive(Default)]
pub(super) struct Places(BTreeMap<Vec<String>, String>);

impl Places {
    pub fn add_field(&mut self, path: Vec<String>, json: &str) {
        if json.starts_with('{') && path.len() < DEEPEST_FIELD {
            each_field(json, |name, value| self.add_field([&path[..], &[name.into()]].concat(), value));
        } else if json != "null" && self.0.len() < MOST_PLACES {
            self.0.insert(path, json.chars().take(64).collect());
        }
    }

    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        self.add_field(vec![String::new(), name.into()], &format!("{:?}", String::from_utf8_lossy(value)));
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.0.keys().any(|path| path[0] == name)
    }

    /// The JSON of a field, or of each that is inside it, with the length of its path.
    pub fn values_under(&self, name: &str) -> impl Iterator<Item = (usize, &str)> {
        let name = plain_name(name);
        self.0.iter().filter(move |(path, _)| plain_name(&path[0]) == name).map(|(path, json)| (path.len(), &**json))
    }

    /// The places that are named as times, or whose value reads as a recent one: a date, or the seconds to nanoseconds since 1970.
    fn times(&self) -> impl Iterator<Item = &Vec<String>> {
        let is_time = |text: &str| match text.parse::<u64>() {
            Ok(_) => [10, 13, 16, 19].contains(&text.len()) && RECENT_EPOCHS.contains(&&text[..2]),
            Err(_) => text
                .get(..10)
                .and_then(|date| date.parse::<Date>().ok())
                .is_some_and(|date| date.year() >= FIRST_RECENT_YEAR),
        };
        let is_named =
            |name: &String| ["date", "time", "timestamp"].iter().any(|ending| plain_name(name).ends_with(ending));
        self.0
            .iter()
            .filter(move |(path, json)| path.last().is_some_and(is_named) || is_time(json.trim_matches('"')))
            .map(|(path, _)| path)
    }

    fn has(&self, path: &[String]) -> bool {
        self.0.keys().any(|own| begins_with(own, path))
    }
}

fn begins_with(path: &[String], start: &[String]) -> bool {
    path.len() >= start.len()
        && path.iter().zip(start).all(|(own, other)| own == other || plain_name(own) == plain_name(other))
}

fn path(column: &MappedColumn) -> Option<Vec<String>> {
    match column.found.as_ref()? {
        Origin::Value(path) => Some(path.clone()),
        Origin::Header(name) => Some(vec![String::new(), name.clone()]),
        _ => None,
    }
}

/// Whether some record has a time in a place that no column reads, and that the user has not ignored.
pub(super) fn has_unread_time(columns: &[MappedColumn], ignored: &[String], records: &[Places]) -> bool {
    let read = Vec::from_iter(columns.iter().filter_map(path).chain(ignored.iter().map(|name| vec![name.clone()])));
    records.iter().flat_map(Places::times).any(|path| !read.iter().any(|own| begins_with(path, own)))
}

/// Each column that may be in another place, with that place.
pub(super) fn other_places(columns: &[MappedColumn], records: &[Places]) -> Vec<(String, Origin)> {
    let read = Vec::from_iter(columns.iter().filter_map(path));
    let all = BTreeSet::from_iter(records.iter().flat_map(|record| record.0.keys()).filter(|path| !path.is_empty()));
    let unread =
        Vec::from_iter(all.into_iter().filter(|path| !read.iter().any(|own| begins_with(path, own))).take(MOST_PLACES));
    let other_place = |column: &MappedColumn| {
        let own = if column.found.is_some() { Some(path(column)?) } else { None };
        let (with, without): (Vec<&Places>, Vec<_>) =
            records.iter().partition(|record| own.as_ref().is_some_and(|own| record.has(own)));
        let is_likely = |other: &&&Vec<String>| {
            let count = |records: &[&Places]| records.iter().filter(|record| record.0.contains_key(**other)).count();
            let (beside, instead) = (count(&with), count(&without));
            let has_name =
                other.len() > 1 && other.last().is_some_and(|name| plain_name(name) == plain_name(&column.column.name));
            let Some(own) = &own else { return has_name };
            let is_sibling = own.len() > 1 && own[..own.len() - 1] == other[..other.len() - 1];
            let takes_its_place = is_sibling || (other.len() > 1 && !other[0].is_empty() && instead == without.len());
            let pairs = || with.iter().filter_map(|record| record.0.get(own).zip(record.0.get(**other)));
            let is_twin =
                pairs().all(|(own, other)| own == other) && pairs().any(|(own, _)| !COMMON_VALUES.contains(&&**own));
            // A header of the column's name is read where the field is absent.
            instead > 0
                && ((has_name && !other[0].is_empty())
                    || is_twin
                    || (takes_its_place && beside == 0 && !with.is_empty()))
        };
        let found = unread.iter().find(is_likely)?;
        let origin =
            if found[0].is_empty() { Origin::Header(found.last()?.clone()) } else { Origin::Value(found.to_vec()) };
        Some((column.column.name.clone(), origin))
    };
    columns.iter().filter_map(other_place).collect()
}
