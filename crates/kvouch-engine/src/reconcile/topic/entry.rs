//! What a bucket holds of a record, before its values.

use kvouch_core::Offset;
use kvouch_core::reconcile::{Content, Position};

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub position: Position,
    /// As in a `KeyRecord`.
    pub place: Option<Position>,
    /// A hash of its Kafka key, and of its row's key where the table rounds that.
    pub record_key: u32,
    pub content: Content,
    pub is_aborted: bool,
    pub is_decided: bool,
    /// Whether it is stamped within the period that was asked for.
    pub is_selected: bool,
    /// Whether a healthy consumer would have applied it by now.
    pub is_old: bool,
    /// Whether it is taken for a value, although a field or a header suggests a delete.
    pub may_be_delete: bool,
    /// Whether it is a delete that names its row in its value.
    pub reports_delete: bool,
    /// Whether the filter leaves it out. It then only shows that a row with its key should perhaps not be there.
    pub is_filtered: bool,
}

fn put_position((partition, offset): Position, out: &mut Vec<u8>) {
    out.extend_from_slice(&partition.to_le_bytes());
    out.extend_from_slice(&offset.get().to_le_bytes());
}

fn take_position(bytes: &mut &[u8]) -> Option<Position> {
    let partition = i32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
    Some((partition, Offset::new(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?))))
}

impl Entry {
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        let original = self.place.filter(|place| *place != self.position);
        let flags = [
            self.content == Content::Delete,
            self.content == Content::Unreadable,
            self.is_aborted,
            self.is_decided,
            self.is_selected,
            self.is_old,
            self.place.is_some(),
            original.is_some(),
            self.may_be_delete,
            self.is_filtered,
            self.reports_delete,
        ];
        out.extend_from_slice(&flags.iter().rfold(0, |bits, flag| bits << 1 | u16::from(*flag)).to_le_bytes());
        out.extend_from_slice(&self.record_key.to_le_bytes());
        put_position(self.position, out);
        original.into_iter().for_each(|place| put_position(place, out));
    }

    #[inline]
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        let bits = u16::from_le_bytes(bytes.split_off(..2)?.try_into().ok()?);
        let [
            is_delete,
            is_unreadable,
            is_aborted,
            is_decided,
            is_selected,
            is_old,
            has_place,
            is_copy,
            may_be_delete,
            is_filtered,
            reports_delete,
        ] = std::array::from_fn(|bit| bits >> bit & 1 == 1);
        let record_key = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
        let position = take_position(bytes)?;
        let place = if is_copy { take_position(bytes) } else { has_place.then_some(position) };
        let content = match (is_delete, is_unreadable) {
            (true, _) => Content::Delete,
            (_, true) => Content::Unreadable,
            _ => Content::Value,
        };
        Some(Self {
            position,
            place,
            record_key,
            content,
            is_aborted,
            is_decided,
            is_selected,
            is_old,
            may_be_delete,
            is_filtered,
            reports_delete,
        })
    }
}
