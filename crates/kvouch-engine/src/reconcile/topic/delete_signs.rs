//! Recognises records that report a delete in a field, where the check does not say which do.

use super::origin::plain_name;

/// What a field's name suggests that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DeleteSign {
    Operation,
    Flag,
    /// An event such as `LineDeleted` may still carry the whole row, so this sign proves nothing.
    EventType,
}

/// The plain names of the columns and fields that mark a row as deleted.
pub(super) const DELETE_MARKS: [&str; 7] =
    ["deleted", "isdeleted", "deletedat", "deletedon", "removed", "isremoved", "removedat"];

impl DeleteSign {
    pub fn of(field: &str) -> Option<Self> {
        match &*plain_name(field) {
            "op" | "operation" => Some(Self::Operation),
            "type" | "event" | "eventtype" | "eventname" | "kind" | "action" | "changetype" => Some(Self::EventType),
            name => DELETE_MARKS.contains(&name).then_some(Self::Flag),
        }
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
        }
    }
}
