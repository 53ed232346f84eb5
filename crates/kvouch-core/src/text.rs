//! Shared strings, and the decoding of files that a person has saved.

use std::borrow::Cow;
use std::io::Read;

/// Text that many values share, such as the name of a group or a topic.
pub type Text = std::sync::Arc<str>;

#[derive(Debug, thiserror::Error)]
#[error("it is not UTF-8 text: save it as UTF-8")]
pub struct NotText;

/// Decodes UTF-8, or the encoding that a byte order mark names. The mark is left out.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { Err(NotText) } else { Ok(text) }
}

/// Like [`decode`], for a stream. Bytes that are not UTF-8 pass through, so that the parser can name their line.
pub fn decoding(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}
