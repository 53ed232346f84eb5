//! Finds PEM blocks, even where a properties file has turned their line breaks into spaces or dropped them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub(super) struct Block<'a> {
    pub label: &'a str,
    body: &'a str,
}

impl Block<'_> {
    /// OpenSSL's encryption from before PKCS#8.
    pub fn is_traditionally_encrypted(&self) -> bool {
        self.body.contains("Proc-Type:")
    }

    pub fn der(&self) -> Option<Vec<u8>> {
        // A value from a flag or a variable often has its line breaks still escaped.
        let body = self.body.replace("\\n", "").replace("\\r", "");
        STANDARD.decode(body.replace(|c: char| c.is_whitespace() || c == '\\', "")).ok()
    }
}

/// `None` if a block has no end.
pub(super) fn blocks(mut text: &str) -> Option<Vec<Block<'_>>> {
    let mut blocks = Vec::new();
    while let Some((_, rest)) = text.split_once("-----BEGIN ") {
        let (label, rest) = rest.split_once("-----")?;
        let (body, rest) = rest.split_once("-----END ")?;
        blocks.push(Block { label, body });
        text = rest;
    }
    Some(blocks)
}

#[cfg(test)]
mod tests {
    use super::blocks;

    #[test]
    fn line_breaks_do_not_matter() {
        for gap in ["\n", "\r\n", " ", "", "\\n"] {
            let text = ["-----BEGIN A-----", "a2F", "ma2E=", "-----END A-----", ""].join(gap).repeat(2);
            let found: Vec<_> =
                blocks(&text).unwrap().iter().map(|block| (block.label, block.der().unwrap())).collect();
            assert_eq!(found, [("A", b"kafka".to_vec()), ("A", b"kafka".to_vec())], "{gap:?}");
        }
        assert!(blocks("-----BEGIN A-----\na2F").is_none());
    }
}
