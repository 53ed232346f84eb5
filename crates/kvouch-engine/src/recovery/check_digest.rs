//! RELEASED FORMAT: the digest of a check's definition, by which evidence shows that two verdicts ran the same check.
//!
//! The digest is of a text in Rust's debug notation. The text is spelt out here, so that no rename can change it.

use std::time::Duration;

use kvouch_sources::value::Tolerance;
use kvouch_sources::{Query, Rowset};

use super::secret::sha256;
use super::{Check, CheckKind};
use crate::reconcile::Comparison;

pub(super) fn digest(check: &Check) -> String {
    let query = |query: &Query| texts([&*query.name, &query.sql]);
    let side = |side: &Rowset| match side {
        Rowset::Query(own) => query(own),
        Rowset::File(path) => texts(["", &path.file_name().unwrap_or_default().to_string_lossy()]),
    };
    let sources = match &check.kind {
        CheckKind::TwoSides { expected, actual } => joined([expected, actual].map(side)),
        CheckKind::NoRows { query: own, coverage } => joined([own].into_iter().chain(coverage).map(query)),
        CheckKind::Topic(own) => {
            let settings = own.settings().into_iter().flat_map(|(name, value)| [name, value]);
            texts([own.topic.to_string(), own.table.name.clone(), own.table.relation.sql()].into_iter().chain(settings))
        }
    };
    let Comparison { key, tolerance: tolerances, reveal, .. } = &check.comparison;
    let tolerances = joined(tolerances.iter().map(|(column, most)| format!("{}: {}", text(column), tolerance(most))));
    let (key, reveal, settle) = (texts(key), texts(reveal), duration(check.settle));
    let comparison = format!("Comparison {{ key: {key}, tolerance: {{{tolerances}}}, reveal: {reveal} }}");
    sha256(format!("[{sources}] {comparison} {settle}").as_bytes())
}

fn joined(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

fn text(text: &str) -> String {
    let escaped = text.chars().map(|c| if c == '\'' { c.into() } else { c.escape_debug().to_string() });
    format!("\"{}\"", String::from_iter(escaped))
}

fn texts(all: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", joined(all.into_iter().map(|one| text(one.as_ref()))))
}

fn tolerance(most: &Tolerance) -> String {
    match most {
        Tolerance::Time(span) => format!("Time({})", duration(*span)),
        Tolerance::Amount(amount) => {
            let (digits, scale) = amount.as_bigint_and_exponent();
            let digits = joined(digits.iter_u64_digits().map(|digit| digit.to_string()));
            // A tolerance is never negative.
            let sign = if digits.is_empty() { "NoSign" } else { "Plus" };
            format!("Amount(BigDecimal(sign={sign}, scale={scale}, digits=[{digits}]))")
        }
    }
}

/// In the largest unit, up to seconds, of which the span has at least one.
fn duration(span: Duration) -> String {
    let (nanos, units) = (span.as_nanos(), [(9, "s"), (6, "ms"), (3, "µs")]);
    let (places, unit) = units.into_iter().find(|(places, _)| nanos >= 10u128.pow(*places)).unwrap_or((0, "ns"));
    let (one, width) = (10u128.pow(places), places as usize);
    let number = format!("{}.{:0width$}", nanos / one, nanos % one);
    format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use kvouch_sources::Database;

    use super::*;

    const ODD: &str = "it's \"é\" e\u{301} \\ \t\r\n\0\x1f\x7f \u{a0}\u{ad}\u{200b}\u{feff}\u{e000} 名前 🦀";

    fn query(name: &str, sql: &str) -> Query {
        let database = Database::at("shop.db").unwrap();
        Query { name: name.into(), database, sql: sql.into(), timeout: Duration::from_secs(9) }
    }

    fn digest(kind: CheckKind, comparison: Comparison, settle: Duration) -> String {
        let comparison = Comparison { exceptions: vec![("known".into(), vec!["A".into()])], ..comparison };
        super::digest(&Check { kind, comparison, settle })
    }

    /// Released evidence holds such digests, so these values must never change.
    #[test]
    fn a_checks_digest_is_the_one_that_released_evidence_holds() {
        let sides = |file: &str, name, sql| CheckKind::TwoSides {
            expected: Rowset::File(file.into()),
            actual: Rowset::Query(query(name, sql)),
        };
        let no_rows = |coverage| CheckKind::NoRows { query: query("kvouch", "SELECT 1"), coverage };
        let tolerances =
            ["0", "0.00", "0.01", "1e3", "123456789012345678901234567890.5", "0s", "250ms", "1500ms", "2h"];
        let every_option = Comparison {
            key: vec!["site".into(), ODD.into()],
            tolerance: tolerances.map(|most| (format!("{ODD} {most}"), most.parse().unwrap())).into(),
            reveal: vec!["on_hand".into(), String::new()],
            ..Comparison::default()
        };
        let by_sku = Comparison { key: vec!["sku".into()], ..Comparison::default() };
        let settled_after = |nanos| digest(no_rows(None), Comparison::default(), Duration::from_nanos(nanos));
        let digests = [
            digest(sides("data/ledger.csv", "shop", "SELECT * FROM stock"), by_sku.clone(), Duration::ZERO),
            digest(sides(&format!("/{ODD}.csv"), ODD, ODD), every_option, Duration::from_secs(90)),
            digest(no_rows(Some(query("shop", "SELECT COUNT(*)\nFROM stock"))), by_sku, Duration::from_millis(1050)),
            settled_after(999),
            settled_after(1_000),
            settled_after(20_500),
            settled_after(1_000_001),
            settled_after(1_000_000_001),
        ];
        assert_eq!(
            digests,
            [
                "e614853bc23e58b25ac2accd9f2f281feb20b9366d47f2643a599cd6eae9d2b5",
                "aaaff82ee91d7bd663fb17aa987d08da9babfaea4329740684b09c4b26826e91",
                "bba1b9b9508daff1c0aa5ea3d238f4bb8c052ef07a705089e022010c342e9e20",
                "763767a557f08624dd1c48c4210e463e639f443eff71e198d3ddc6dda1dbdb7d",
                "16e7e66996cf250c5a115c66393e1836b3ae0f851261407b12c0f8362ec340e3",
                "cca036ae50827bfb3befac25b2ae0aa4f90b18fdfffacceec84a2b677b802311",
                "4e0b727f288804f0c182dd95c7e366e5a7d52caf2489df865c5b0e7653d7b471",
                "3859e622f997473d334709f780165c21493c680d348aff468e95fac78699e345"
            ]
        );
    }
}
