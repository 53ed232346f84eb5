//! The grammar of `sasl.jaas.config`, which Java reads with a `StreamTokenizer`. No error quotes the text.

use std::iter::Peekable;
use std::str::Chars;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) struct Entry {
    pub module: String,
    pub options: Vec<(String, String)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum JaasError {
    #[error("it must start with a login module's class and the word required")]
    NoModule,
    #[error("text follows the semicolon; a client has one login module")]
    SecondModule,
    #[error("it must end with a semicolon; a line that goes on must end with \\")]
    NoSemicolon,
    #[error("a comment is not closed")]
    OpenComment,
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("option {0} is not of the form name=\"value\"")]
    MalformedOption(usize),
}

enum Token {
    Text(String),
    Equals,
    End,
}

pub(super) fn parse(text: &str) -> Result<Entry, JaasError> {
    let mut tokens = tokens(text)?.into_iter();
    let module = match (tokens.next(), tokens.next()) {
        (Some(Token::Text(module)), Some(Token::Text(flag))) if FLAGS.contains(&&*flag.to_lowercase()) => module,
        _ => return Err(JaasError::NoModule),
    };
    let mut options = Vec::new();
    loop {
        match (tokens.next(), tokens.next(), tokens.next()) {
            (Some(Token::Text(name)), Some(Token::Equals), Some(Token::Text(value))) => options.push((name, value)),
            (Some(Token::End), None, _) => return Ok(Entry { module, options }),
            (Some(Token::End), ..) => return Err(JaasError::SecondModule),
            (None, ..) => return Err(JaasError::NoSemicolon),
            _ => return Err(JaasError::MalformedOption(options.len() + 1)),
        }
    }
}

fn tokens(mut rest: &str) -> Result<Vec<Token>, JaasError> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let Some(first) = rest.chars().next() else { return Ok(tokens) };
        if rest.starts_with("//") {
            rest = rest.split_once(['\n', '\r']).map_or("", |(_, after)| after);
            continue;
        }
        if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").ok_or(JaasError::OpenComment)?.1;
            continue;
        }
        let (token, after) = match first {
            '=' => (Token::Equals, &rest[1..]),
            ';' => (Token::End, &rest[1..]),
            '"' | '\'' => {
                let mut chars = rest[1..].chars().peekable();
                let text = quoted(&mut chars, first).ok_or(JaasError::OpenQuote)?;
                (Token::Text(text), &rest[rest.len() - chars.map(char::len_utf8).sum::<usize>()..])
            }
            _ => {
                let ends =
                    |&(at, c): &(usize, char)| c.is_whitespace() || "=;\"'".contains(c) || rest[at..].starts_with("/*");
                let (word, after) = rest.split_at(rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at));
                (Token::Text(word.into()), after)
            }
        };
        tokens.push(token);
        rest = after;
    }
}

fn quoted(chars: &mut Peekable<Chars>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\n' | '\r' => return None,
            '\\' => escaped(chars)?,
            c => c,
        });
    }
}

fn escaped(chars: &mut Peekable<Chars>) -> Option<char> {
    Some(match chars.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        first @ '0'..='7' => {
            let mut code = first.to_digit(8)?;
            // An octal escape stops before it would pass \377.
            for _ in 0..if first <= '3' { 2 } else { 1 } {
                let Some(digit) = chars.next_if(|c| c.is_digit(8)) else { break };
                code = code * 8 + digit.to_digit(8)?;
            }
            char::from_u32(code)?
        }
        c => c,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn quotes_escapes_and_comments_read_as_in_java() {
        let text = "a.B /* why */ REQUIRED // note\n u = alice p=\"a\\\"b\\\\c;// \" q='\"\\t\\101\\477\\z';";
        let options = [("u", "alice"), ("p", "a\"b\\c;// "), ("q", "\"\tA'7z")].map(|(n, v)| (n.into(), v.into()));
        assert_eq!(parse(text), Ok(Entry { module: "a.B".into(), options: options.into() }));
    }

    #[test]
    fn a_mistake_is_named_and_not_quoted() {
        for (text, expected) in [
            ("a.B p=\"hunter2\";", "must start with"),
            ("a.B required p=\"hunter2\"", "must end with a semicolon"),
            ("a.B required p=\"hunter2;", "quote is not closed"),
            ("a.B required p=my hunter2;", "option 2 is not"),
            ("a.B required; a.C required p=hunter2;", "one login module"),
            ("a.B required /* hunter2;", "comment is not closed"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{text}: {error}");
        }
    }

    fn quote(value: &str, mark: char) -> String {
        let escape = |c| match c {
            '\n' | '\r' => format!("\\{:03o}", u32::from(c)),
            _ if c == mark || c == '\\' => format!("\\{c}"),
            _ => c.to_string(),
        };
        format!("{mark}{}{mark}", value.chars().map(escape).collect::<String>())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(86), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_written_is_read_back_and_no_part_of_it_parses(
            options in prop::collection::vec(("[a-z][a-zA-Z._]{0,8}", "[\"'\\\\;=/*\n 0-7a-cé😀]{0,12}"), 0..5),
            gap in prop::sample::select(vec![" ", "\n\t", "/* ; \" */", " // ' ;\n"]),
            mark in prop::sample::select(vec!['"', '\'']),
        ) {
            let written = options.iter().map(|(name, value)| format!("{gap}{name}{gap}={gap}{}", quote(value, mark)));
            let text = format!("a.B{gap}required{}{gap};", written.collect::<String>());
            prop_assert_eq!(parse(&text), Ok(Entry { module: "a.B".into(), options }));
            for (cut, _) in text.char_indices() {
                prop_assert!(parse(&text[..cut]).is_err(), "{}", &text[..cut]);
            }
        }
    }
}
