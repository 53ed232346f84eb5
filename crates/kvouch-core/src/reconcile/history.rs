//! What is remembered of one key's records, however many it has.

use super::{Cause, Doubt, Judgement, Kind, Mode, Position, TopicFacts};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Value,
    Delete,
    Unreadable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// The consumer has committed past it.
    Due,
    Pending,
    /// Its transaction is open. A consumer that is not `read_committed` may have applied it.
    Undecided,
    Aborted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyRecord {
    pub position: Position,
    /// Where it stands in its key's order: a replay's copy stands where its original does. None where that is not known.
    pub place: Option<Position>,
    pub version: Option<i64>,
    pub content: Content,
    pub standing: Standing,
    /// Whether the table is as this record would leave it.
    pub is_held: bool,
}

impl KeyRecord {
    /// None where nothing orders the two.
    fn replaces(&self, other: &Self) -> Option<bool> {
        match (self.version.zip(other.version), self.place, other.place) {
            (Some((own, other)), ..) if own != other => Some(own > other),
            (_, Some(own), Some(other)) => (own.0 == other.0).then_some(own.1 > other.1),
            // A record with a known place replaces one without.
            (_, own, _) => Some(own.is_some()),
        }
    }
}

/// Takes each partition's records in the order of their offsets.
#[derive(Debug, Clone, Default)]
pub struct KeyHistory {
    /// The newest record, the newest that is due, and the newest that the table holds.
    pub last: Option<KeyRecord>,
    due: Option<KeyRecord>,
    pub held: Option<KeyRecord>,
    /// An aborted record that the table holds.
    pub aborted: Option<Position>,
    holds_undecided: bool,
    has_undecided: bool,
    is_unordered: bool,
    /// Whether some record would leave the table otherwise than it is.
    pub has_unmatched_record: bool,
    due_count: u64,
    pending_count: u64,
}

fn keep_newer(kept: &mut Option<KeyRecord>, record: KeyRecord) -> Option<bool> {
    let is_newer = kept.map_or(Some(true), |kept| record.replaces(&kept));
    *kept = if is_newer == Some(false) { *kept } else { Some(record) };
    is_newer
}

impl KeyHistory {
    /// Returns whether a finding would now compare the row with this record.
    #[inline]
    pub fn add(&mut self, record: KeyRecord) -> bool {
        match record.standing {
            Standing::Aborted => {
                self.aborted =
                    (record.is_held && record.content == Content::Value).then_some(record.position).or(self.aborted);
                self.holds_undecided &= !record.is_held;
                return false;
            }
            Standing::Undecided => {
                self.has_undecided = true;
                (self.holds_undecided, self.pending_count) =
                    (self.holds_undecided || record.is_held, self.pending_count + 1);
                return false;
            }
            // A replay's copy and its original are one event, and have one row.
            _ if record.place.is_some_and(|place| place != record.position)
                && self.due_count + self.pending_count > 0 => {}
            Standing::Due if record.place.is_some() || self.due_count == 0 => self.due_count += 1,
            Standing::Due | Standing::Pending => self.pending_count += 1,
        }
        let is_last = keep_newer(&mut self.last, record);
        (self.is_unordered, self.has_unmatched_record) =
            (self.is_unordered || is_last.is_none(), self.has_unmatched_record || !record.is_held);
        if record.is_held {
            keep_newer(&mut self.held, record);
        }
        match record.standing {
            Standing::Due => keep_newer(&mut self.due, record) != Some(false),
            _ => self.due.is_none() && is_last != Some(false),
        }
    }

    /// Whether the table is as the newest record before the commit would leave it.
    pub fn holds_last_due(&self) -> bool {
        self.due.is_none_or(|due| due.is_held)
    }

    /// Whether its newest record may be one that the consumer has yet to apply.
    pub fn is_pending(&self) -> bool {
        self.has_undecided || self.last.is_some_and(|last| last.standing != Standing::Due)
    }

    /// Whether the table holds a replay's copy of the newest record, and not that record itself.
    pub fn holds_only_copy_of_last(&self) -> bool {
        self.last.zip(self.held).is_some_and(|(last, held)| !last.is_held && held.place == Some(last.position))
    }

    /// Whether some record is due, and the table holds it or a newer one.
    pub fn is_right_so_far(&self) -> bool {
        self.due.zip(self.held).is_some_and(|(due, held)| due.replaces(&held) != Some(true))
    }

    /// `rows` is how many the table has for the key.
    pub fn judge(&self, rows: u64, topic: &TopicFacts) -> Judgement {
        let fault = |kind, cause: Option<Cause>, count| {
            let cause =
                self.aborted.filter(|_| kind != Kind::Missing && kind != Kind::Stale).map(|_| Cause::Aborted).or(cause);
            Judgement::Fault { kind, cause, count }
        };
        let Some(last) = self.last else {
            return match rows {
                _ if self.holds_undecided && rows > 0 => Judgement::Pending,
                0 => Judgement::Nothing,
                _ if self.aborted.is_some() => fault(Kind::Unexpected, None, rows),
                _ if topic.has_lost_start => Judgement::Unverifiable,
                _ if topic.has_keyless_values => Judgement::Unknown(Doubt::Unreadable),
                _ => fault(Kind::Unexpected, None, rows),
            };
        };
        if topic.mode == Mode::Multiset {
            let (least, most) = (self.due_count, self.due_count + self.pending_count);
            return match rows {
                _ if rows < least => fault(Kind::Missing, None, least - rows),
                _ if rows > most && topic.has_lost_start => Judgement::Unknown(Doubt::Repeats),
                _ if rows > most => fault(Kind::Repeated, None, rows - most),
                _ if rows < most && last.standing != Standing::Due => Judgement::Pending,
                _ => Judgement::Match,
            };
        }
        let holds_due = self.held.is_some_and(|held| self.due.is_none_or(|due| due.replaces(&held) != Some(true)));
        let is_unknown = |record: KeyRecord| record.content == Content::Unreadable;
        // The first arm that fits decides: repeats, then doubts, then what is right or right so far, and last the faults.
        match (self.due, self.held) {
            _ if rows > 1 => fault(Kind::Repeated, None, rows - 1),
            (_, Some(_)) if topic.mode == Mode::Append => Judgement::Match,
            _ if is_unknown(last) || self.due.is_some_and(is_unknown) => Judgement::Unknown(Doubt::Unreadable),
            (_, Some(_)) if self.is_unordered && self.has_unmatched_record => Judgement::Unknown(Doubt::Partitions),
            _ if last.is_held => Judgement::Match,
            _ if holds_due || self.holds_undecided => Judgement::Pending,
            // Nothing is due yet, and the row is absent or may come from a record that the log has lost.
            (None, _) if rows == 0 || topic.has_lost_start || topic.is_compacted => Judgement::Pending,
            _ if rows == 0 && topic.has_keyless_tombstones => Judgement::Unknown(Doubt::Unreadable),
            _ if rows == 0 => fault(Kind::Missing, None, 1),
            (_, Some(KeyRecord { place: None, .. })) => Judgement::Unknown(Doubt::Copy),
            (Some(due), _) if due.content == Content::Delete => fault(Kind::Unexpected, Some(Cause::NotDeleted), 1),
            (_, Some(held)) => fault(Kind::Stale, (held.place != Some(held.position)).then_some(Cause::Replayed), 1),
            _ if topic.has_keyless_values => Judgement::Unknown(Doubt::Unreadable),
            _ => fault(Kind::Different, None, 1),
        }
    }
}
