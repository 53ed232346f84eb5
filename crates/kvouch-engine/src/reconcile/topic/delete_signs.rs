//! Recognises records that report a delete in a field or a header, besides those that `delete_when` names.

use kvouch_sources::json_fields::each_field;

const LONGEST_NAME: usize = 32;
/// That of a date, or of the seconds since 1970.
const SHORTEST_TIME: usize = 10;
const EVENT_WORDS: [&str; 7] = ["type", "event", "kind", "action", "change", "oper", "command"];

/// What a field's name suggests that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DeleteSign {
    /// `op`, as tools that capture changes call it.
    Op,
    Operation,
    Flag,
    /// An event such as `LineDeleted` may still carry the whole row, so this sign proves nothing.
    EventType,
    /// An object about the event, which may hold any of the others.
    Metadata,
    Other,
}

/// The plain names of the columns and fields that mark a row as deleted.
pub(super) const DELETE_MARKS: [&str; 8] =
    ["tombstone", "deleted", "isdeleted", "deletedat", "deletedon", "removed", "isremoved", "removedat"];

impl DeleteSign {
    pub fn of(field: &str) -> Self {
        // This is asked of each header of each record, and so allocates nothing.
        let (mut plain, mut length) = ([0; LONGEST_NAME], 0);
        for letter in field.bytes().filter(u8::is_ascii_alphanumeric).take(LONGEST_NAME) {
            (plain[length], length) = (letter.to_ascii_lowercase(), length + 1);
        }
        match str::from_utf8(&plain[..length]).unwrap_or_default() {
            "op" => Self::Op,
            "operation" => Self::Operation,
            "meta" | "metadata" | "header" | "headers" => Self::Metadata,
            name if DELETE_MARKS.contains(&name) => Self::Flag,
            name if EVENT_WORDS.iter().any(|word| name.contains(word)) || name.ends_with("op") => Self::EventType,
            _ => Self::Other,
        }
    }

    pub fn is_proof(self) -> bool {
        matches!(self, Self::Op | Self::Operation | Self::Flag)
    }

    /// The sign that a field's value gives. An operation `remove`, or `D` for a debit, may be business, and so proves nothing.
    #[inline]
    pub fn given_by(self, json: &str) -> Option<Self> {
        let may_be_business = || match self {
            Self::Operation if json.trim_matches('"').len() == 1 => true,
            Self::Op | Self::Operation => json.to_ascii_lowercase().contains("remov"),
            _ => false,
        };
        self.is_in(json).then(|| if may_be_business() { Self::EventType } else { self })
    }

    /// `json` is the field's value.
    #[inline]
    pub fn is_in(self, json: &str) -> bool {
        let word = json.trim_matches('"');
        let is_one_of = |words: &[&str]| words.iter().any(|one| one.eq_ignore_ascii_case(word));
        let has = |stem: &[u8]| word.as_bytes().windows(stem.len()).any(|part| part.eq_ignore_ascii_case(stem));
        match self {
            Self::Op | Self::Operation => is_one_of(&["d", "del", "delete", "deleted", "remove", "removed"]),
            Self::Flag => {
                let is_time =
                    word.len() >= SHORTEST_TIME && word.starts_with(|first: char| ('1'..='9').contains(&first));
                is_time || is_one_of(&["true", "t", "yes", "y", "1"])
            }
            Self::EventType => {
                is_one_of(&["d", "-d", "del"])
                    || [&b"delet"[..], b"remov", b"erase", b"purge", b"destroy", b"forgot"].into_iter().any(has)
            }
            Self::Other => is_one_of(&["delete", "deleted", "removed", "erased"]),
            Self::Metadata => {
                let mut is_found = false;
                let inner = |name: &str| Some(Self::of(name)).filter(|sign| *sign != Self::Metadata);
                each_field(json, |name, value| is_found |= inner(name).is_some_and(|sign| sign.is_in(value)));
                is_found
            }
        }
    }
}
