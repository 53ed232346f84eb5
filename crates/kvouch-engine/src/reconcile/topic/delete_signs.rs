//! Recognises records that report a delete in a field, where the check does not say which do.

use kvouch_sources::json_fields::each_field;

const LONGEST_NAME: usize = 10;

/// What a field's name suggests that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DeleteSign {
    Operation,
    Flag,
    /// An event such as `LineDeleted` may still carry the whole row, so this sign proves nothing.
    EventType,
    /// An object about the event, which may hold any of the others.
    Metadata,
}

/// The plain names of the columns and fields that mark a row as deleted.
pub(super) const DELETE_MARKS: [&str; 7] =
    ["deleted", "isdeleted", "deletedat", "deletedon", "removed", "isremoved", "removedat"];

impl DeleteSign {
    pub fn of(field: &str) -> Option<Self> {
        // This is asked of each header of each record, and so allocates nothing.
        let (mut plain, mut length) = ([0; LONGEST_NAME], 0);
        for letter in field.bytes().filter(|letter| !b"_- ".contains(letter)) {
            (*plain.get_mut(length)?, length) = (letter.to_ascii_lowercase(), length + 1);
        }
        match str::from_utf8(&plain[..length]).ok()? {
            "op" | "operation" => Some(Self::Operation),
            "type" | "event" | "eventtype" | "eventname" | "kind" | "action" | "changetype" | "cetype" => {
                Some(Self::EventType)
            }
            "meta" | "metadata" | "header" | "headers" => Some(Self::Metadata),
            name => DELETE_MARKS.contains(&name).then_some(Self::Flag),
        }
    }

    pub fn is_proof(self) -> bool {
        matches!(self, Self::Operation | Self::Flag)
    }

    /// `json` is the field's value.
    pub fn is_in(self, json: &str) -> bool {
        let word = json.trim_matches('"');
        let is_one_of = |words: &[&str]| words.iter().any(|one| one.eq_ignore_ascii_case(word));
        let has = |stem: &[u8]| word.as_bytes().windows(stem.len()).any(|part| part.eq_ignore_ascii_case(stem));
        match self {
            Self::Operation => is_one_of(&["d", "del", "delete", "deleted", "remove", "removed"]),
            Self::Flag => !is_one_of(&["", "null", "false", "0", "n", "no", "f"]) && !word.starts_with(['[', '{']),
            Self::EventType => has(b"delet") || has(b"remov") || has(b"erase"),
            Self::Metadata => {
                let mut is_found = false;
                let inner = |name: &str| Self::of(name).filter(|sign| *sign != Self::Metadata);
                each_field(json, |name, value| is_found |= inner(name).is_some_and(|sign| sign.is_in(value)));
                is_found
            }
        }
    }
}
