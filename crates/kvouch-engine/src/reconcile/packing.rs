//! Cells as bytes, one after another: a kind, a length and the text.

use kvouch_sources::value::{Cell, CellKind};

pub(super) fn put(bytes: &mut Vec<u8>, cell: Cell<'_>) {
    bytes.push(cell.kind as u8);
    prost::encoding::encode_varint(cell.bytes.len() as u64, bytes);
    bytes.extend_from_slice(cell.bytes);
}

/// Takes the first cell off the bytes.
pub(super) fn take<'a>(bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
    let kind = *CellKind::ALL.get(usize::from(*bytes.split_off_first()?))?;
    let length = prost::encoding::decode_varint(bytes).ok()?;
    Some(Cell { kind, bytes: bytes.split_off(..length as usize)? })
}

pub(super) fn cells(mut bytes: &[u8]) -> impl Iterator<Item = Cell<'_>> {
    std::iter::from_fn(move || take(&mut bytes))
}
