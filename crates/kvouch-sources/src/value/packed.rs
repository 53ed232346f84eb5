//! A row's values as bytes, one after another. Each is a tag, a length and its one spelling.

/// How a value relates to its column's type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    Null,
    /// The record has no such field.
    Absent,
    Typed,
    /// It was converted to fit: a number, a truth value or JSON for a column of text, which may spell it in another way; a
    /// document that came inside a string; a whole number that a double has rounded, or that had leading zeros; text that was guessed to be
    /// Base64; or a time of day whose offset was dropped.
    Converted,
    /// It is not of the column's type, and is kept as it was written.
    Misfit,
}

const TAGS: [Tag; 5] = [Tag::Null, Tag::Absent, Tag::Typed, Tag::Converted, Tag::Misfit];
/// In place of a length of one byte, this is followed by one of four.
const LONG: u8 = u8::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Packed<'a> {
    pub tag: Tag,
    pub bytes: &'a [u8],
}

impl<'a> Packed<'a> {
    pub const NULL: Self = Self { tag: Tag::Null, bytes: b"" };
    pub const ABSENT: Self = Self { tag: Tag::Absent, bytes: b"" };

    #[inline]
    pub fn is_nothing(self) -> bool {
        matches!(self.tag, Tag::Null | Tag::Absent)
    }

    #[inline]
    pub fn put(self, out: &mut Vec<u8>) {
        match self.bytes.len() {
            length if length < LONG.into() => out.extend_from_slice(&[self.tag as u8, length as u8]),
            length => out.extend([self.tag as u8, LONG].into_iter().chain((length as u32).to_le_bytes())),
        }
        out.extend_from_slice(self.bytes);
    }

    /// Takes the first value off a row.
    #[inline]
    pub fn take(row: &mut &'a [u8]) -> Option<Self> {
        let ([tag, length], mut rest) = row.split_first_chunk().map(|(head, rest)| (*head, rest))?;
        let length = match length {
            LONG => u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize,
            length => length.into(),
        };
        let bytes;
        (bytes, *row) = rest.split_at_checked(length)?;
        Some(Self { tag: *TAGS.get(usize::from(tag))?, bytes })
    }

    pub fn all(mut row: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(move || Self::take(&mut row))
    }
}

/// `write` appends the spelling, so that it need not be copied.
#[inline]
pub(super) fn put_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Tag) {
    let start = out.len();
    out.extend_from_slice(&[0, LONG]);
    out[start] = write(out) as u8;
    match out.len() - start - 2 {
        length if length < LONG.into() => out[start + 1] = length as u8,
        length => drop(out.splice(start + 2..start + 2, (length as u32).to_le_bytes())),
    }
}
