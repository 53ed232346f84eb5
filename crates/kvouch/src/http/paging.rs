//! Pages of a list that changes between requests. A cursor is the last key seen, so nothing that stays is missed or
//! given twice.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cmp::Ordering;

use super::problem::Problem;

const DEFAULT_LIMIT: usize = 100;
const GREATEST_LIMIT: usize = 1000;

pub fn limit(asked: Option<usize>) -> Result<usize, Problem> {
    let limit = Some(asked.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=GREATEST_LIMIT).contains(limit));
    limit.ok_or_else(|| Problem::bad_request(format!("limit must be from 1 to {GREATEST_LIMIT}")))
}

pub fn encode(key: &impl Serialize) -> Option<String> {
    serde_json::to_vec(key).ok().map(|json| BASE64_URL_SAFE_NO_PAD.encode(json))
}

pub fn decode<K: DeserializeOwned>(cursor: Option<&str>) -> Result<Option<K>, Problem> {
    let key = |cursor| serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok();
    cursor
        .map(|cursor| key(cursor).ok_or_else(|| Problem::bad_request("cursor is not the `next` of an earlier page")))
        .transpose()
}

/// Leaves the first `count` items, in order. Only those are sorted, since a list may be hundreds of pages long.
pub fn keep_first<T>(items: &mut Vec<T>, count: usize, order: impl Fn(&T, &T) -> Ordering) {
    if count < items.len() {
        items.select_nth_unstable_by(count, &order);
        items.truncate(count);
    }
    items.sort_unstable_by(order);
}

/// An item's place in a list: its cluster, two names and a number.
pub type Key<'a> = (&'a str, &'a str, &'a str, i32);

/// The items after `cursor`, in the order of their keys, and the cursor for the page after.
pub fn page<T>(
    mut items: Vec<(Key<'_>, T)>,
    cursor: Option<&str>,
    asked: Option<usize>,
) -> Result<(Vec<T>, Option<String>), Problem> {
    let limit = limit(asked)?;
    if let Some((cluster, first, second, number)) = decode::<(String, String, String, i32)>(cursor)? {
        items.retain(|(key, _)| *key > (&cluster, &first, &second, number));
    }
    keep_first(&mut items, limit + 1, |(one, _), (other, _)| one.cmp(other));
    let next = items.get(limit).and_then(|_| encode(&items[limit - 1].0));
    Ok((items.into_iter().take(limit).map(|(_, item)| item).collect(), next))
}
