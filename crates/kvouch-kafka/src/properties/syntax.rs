//! The two syntaxes of a properties file. Java's has escapes and continued lines; librdkafka's tools take each line as
//! it stands, so that a backslash in a password is a backslash.

use std::io::Read;

use java_properties::{LineContent, PropertiesIter};

pub(super) const ENCODING_HINT: &str = "save the file as UTF-8; from Latin-1: iconv -f latin1 -t utf-8 OLD > NEW";

/// A file with one of these, and none of Java's, was written for librdkafka.
const LIBRDKAFKA_KEYS: [&str; 11] = [
    "metadata.broker.list",
    "sasl.username",
    "sasl.password",
    "sasl.mechanisms",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.config",
    "ssl.ca.",
    "ssl.key.location",
    "ssl.key.pem",
    "ssl.certificate.",
    "enable.ssl.",
];
const JAVA_KEYS: [&str; 4] = ["sasl.jaas.config", "ssl.truststore.", "ssl.keystore.type", "ssl.keystore.key"];

const AS_ESCAPE: &str = "it is written with a backslash, which is an escape here, since the file has Java's keys. \
    Write one backslash as two, and as four inside sasl.jaas.config";
const AS_IT_STANDS: &str = "it is written with a backslash, which is taken as it stands here, since the file has only \
    librdkafka's keys. Java would read it as an escape";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub line: usize,
    pub key: String,
    pub value: String,
    /// How a backslash was read, if the entry was written with one.
    pub backslash_rule: Option<&'static str>,
}

/// Displayed as `LINE: cause`, to follow a path. The cause never quotes the file.
#[derive(Debug, thiserror::Error)]
pub(super) enum SyntaxError {
    #[error("{0}: this is not a text file: save it as UTF-8")]
    NotText(usize),
    #[error("{0}: a \\u is not followed by a character's four hex digits; write a backslash as \\\\")]
    Escape(usize),
}

/// Whether [`parse`] met bytes in this value that are not UTF-8.
pub(super) fn is_garbled(value: &str) -> bool {
    value.contains(char::REPLACEMENT_CHARACTER)
}

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Entry>, SyntaxError> {
    let mut decoded = Vec::new();
    kvouch_core::text::decoding(bytes).read_to_end(&mut decoded).map_err(|_| SyntaxError::NotText(1))?;
    let text = String::from_utf8_lossy(&decoded);
    if let Some(at) = text.find('\0') {
        return Err(SyntaxError::NotText(text[..at].matches('\n').count() + 1));
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let has = |keys: &[&str]| text.lines().any(|line| keys.iter().any(|key| line.trim_start().starts_with(key)));
    if has(&LIBRDKAFKA_KEYS) && !has(&JAVA_KEYS) { Ok(librdkafka(&text)) } else { java(&text) }
}

fn librdkafka(text: &str) -> Vec<Entry> {
    let entry = |(index, line): (usize, &str)| {
        let line = Some(line.trim()).filter(|line| !line.is_empty() && !line.starts_with(['#', '!']))?;
        let (key, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
        let rest = rest.trim_start();
        Some(Entry {
            line: index + 1,
            key: key.into(),
            backslash_rule: line.contains('\\').then_some(AS_IT_STANDS),
            value: rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start().into(),
        })
    };
    text.lines().enumerate().filter_map(entry).collect()
}

fn java(text: &str) -> Result<Vec<Entry>, SyntaxError> {
    let (mut entries, lines) = (Vec::new(), Vec::from_iter(text.lines()));
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| SyntaxError::Escape(error.line_number().unwrap_or(0)))?;
        let number = line.line_number();
        if let LineContent::KVPair(key, value) = line.consume_content() {
            // A backslash at the end of a line only continues it.
            let own = &lines[number.saturating_sub(1).min(lines.len())..];
            let mut own = own.iter().take(own.iter().take_while(|line| line.ends_with('\\')).count() + 1);
            let has_escape = own.any(|line| line.strip_suffix('\\').unwrap_or(line).contains('\\'));
            entries.push(Entry { line: number, key, value, backslash_rule: has_escape.then_some(AS_ESCAPE) });
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn pairs(text: &str) -> Vec<(usize, String, String)> {
        parse(text.as_bytes()).unwrap().into_iter().map(|entry| (entry.line, entry.key, entry.value)).collect()
    }

    #[test]
    fn javas_separators_escapes_and_continued_lines_are_read() {
        let text = "\u{feff}# note\r\na : 1\r\n\r\nb c\\u00e9\\\\\r\n! note\r\nsasl.jaas.config=M required \\\r\n   x=\"a\\=b\";";
        let expected = [(2, "a", "1"), (4, "b", "cé\\"), (6, "sasl.jaas.config", "M required x=\"a=b\";")];
        assert_eq!(pairs(text), expected.map(|(line, key, value)| (line, key.into(), value.into())));
    }

    proptest! {
        #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_password_survives_either_syntax(password in "[!-~é]{1,20}", separator in " ?[=:] ?", ending in "\r?\n") {
            let as_it_stands = format!("sasl.password{separator}{password}{ending}next=1{ending}");
            let escaped = format!("ssl.truststore.password{separator}{}{ending}next=1", password.replace('\\', "\\\\"));
            for text in [as_it_stands, escaped] {
                let values: Vec<String> = pairs(&text).into_iter().map(|entry| entry.2).collect();
                prop_assert_eq!(values, [password.as_str(), "1"]);
            }
        }
    }
}
