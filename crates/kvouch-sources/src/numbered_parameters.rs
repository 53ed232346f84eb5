//! Turns `:name` into PostgreSQL's `$1`, outside strings, quoted names and comments.

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The length of the token at the start that is to be left as it is.
fn token(sql: &str) -> usize {
    let through = |from: usize, end: &str| sql[from..].find(end).map_or(sql.len(), |at| from + at + end.len());
    let word = |from: usize| sql[from..].find(|c| !is_word(c)).map_or(sql.len(), |length| from + length);
    match sql.as_bytes() {
        [b'e' | b'E', b'\'', ..] => {
            let mut is_escaped = false;
            let end = sql[2..].find(|c| {
                let ends = !is_escaped && c == '\'';
                is_escaped = !is_escaped && c == '\\';
                ends
            });
            end.map_or(sql.len(), |at| at + 3)
        }
        [b'\'', ..] => through(1, "'"),
        [b'"', ..] => through(1, "\""),
        [b'-', b'-', ..] => through(2, "\n"),
        [b'/', b'*', ..] => through(2, "*/"),
        [b':', b':', ..] => 2,
        [b'$', ..] if sql[word(1)..].starts_with('$') => through(word(1) + 1, &sql[..=word(1)]),
        _ => word(0).max(sql.chars().next().map_or(0, char::len_utf8)),
    }
}

/// Returns the query, and the names in the order of their numbers.
pub(crate) fn numbered(mut sql: &str) -> (String, Vec<&str>) {
    let (mut written, mut names) = (String::new(), Vec::new());
    while !sql.is_empty() {
        // After a word, a colon divides a slice of an array.
        let name =
            sql.strip_prefix(':').filter(|rest| rest.starts_with(char::is_alphabetic) && !written.ends_with(is_word));
        let length = match name.and_then(|rest| rest.split(|c| !is_word(c)).next()) {
            Some(name) => {
                names.extend((!names.contains(&name)).then_some(name));
                written += &format!("${}", names.iter().position(|known| *known == name).unwrap_or(0) + 1);
                name.len() + 1
            }
            None => {
                written += &sql[..token(sql)];
                token(sql)
            }
        };
        sql = &sql[length..];
    }
    (written, names)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    const KEPT: [&str; 10] = [
        "':a'",
        "'it'':a'",
        r"E'\':a'",
        "\":a\"",
        "-- :a\n",
        "/* :a */",
        "$$ :a $$",
        "$t$ $$ :a $t$",
        "x::a",
        "é[1:a]",
    ];

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn only_parameters_are_replaced(parts in prop::collection::vec(prop::sample::select(&KEPT[..]), 0..6), any in ".{0,20}") {
            let around = parts.join(" ");
            let sql = format!("{around} :run_id::text {around} (:b, :run_id)");
            prop_assert_eq!(super::numbered(&sql), (format!("{around} $1::text {around} ($2, $1)"), vec!["run_id", "b"]));
            let plain = any.replace(':', "");
            prop_assert_eq!(super::numbered(&plain).0, plain.clone());
        }
    }
}
