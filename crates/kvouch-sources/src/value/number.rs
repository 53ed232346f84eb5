//! Reads decimals exactly, as databases and spreadsheets write them.

use std::borrow::Cow;
use std::str::FromStr;

use bigdecimal::BigDecimal;

/// Limits on the characters of a number, and of its exponent.
const LONGEST_NUMBER: usize = 1000;
const LONGEST_EXPONENT: usize = 4;
/// Besides the point and the comma, these may separate thousands.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl FromStr for DecimalMark {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.trim().to_lowercase() {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err("a decimal mark is `point` or `comma`"),
        }
    }
}

impl DecimalMark {
    pub fn name(self) -> &'static str {
        if self == Self::Point { "point" } else { "comma" }
    }

    /// The mark, and the separator of thousands that goes with it.
    fn characters(self) -> [char; 2] {
        if self == Self::Point { ['.', ','] } else { [',', '.'] }
    }
}

/// A number as a database writes it.
pub(super) fn plain(text: &str) -> Option<BigDecimal> {
    is_plain(text).then(|| text.parse().ok())?
}

pub(super) fn is_plain(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let power = exponent.strip_prefix(['-', '+']).unwrap_or(exponent);
    [whole, fraction, power].iter().all(|part| part.bytes().all(|byte| byte.is_ascii_digit()))
        && whole.len() + fraction.len() > 0
        && !power.is_empty()
        && exponent.len() <= LONGEST_EXPONENT
        && text.len() <= LONGEST_NUMBER
}

/// The one spelling of a number: no exponent, and no zero that could be left out.
#[inline]
pub(super) fn spelling(text: &str) -> Option<Cow<'_, str>> {
    let unsigned = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
    let (whole, rest) = unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let short = match (whole, rest) {
        ([] | [b'0', _, ..], _) => None,
        (_, []) => Some(text),
        (_, [b'.', fraction @ ..]) if fraction.iter().all(u8::is_ascii_digit) => {
            Some(text.trim_end_matches('0').trim_end_matches('.'))
        }
        _ => None,
    };
    match short {
        Some("-0") => Some("0".into()),
        Some(short) => Some(short.into()),
        None => {
            special(text).map(Cow::from).or_else(|| Some(plain(text.trim())?.normalized().to_plain_string().into()))
        }
    }
}

/// Whether it is a code such as `01230` or `+4930123`, which is not the same as its number.
pub(super) fn has_leading_zeros(text: &str) -> bool {
    text.len() > 1 && text.starts_with(['0', '+']) && text.bytes().skip(1).all(|byte| byte.is_ascii_digit())
}

/// The shortest spelling of the double that a number stands for. None if it has digits that a double loses.
pub(super) fn as_double(text: &str) -> Option<String> {
    let (exact, double) = (plain(text)?.normalized(), text.parse::<f64>().ok()?);
    let (shortest, decimals) = (double.to_string(), exact.digits().saturating_sub(1) as usize);
    [&shortest, &format!("{double:.decimals$e}")]
        .iter()
        .any(|own| plain(own).as_ref() == Some(&exact))
        .then_some(shortest)
}

pub(super) fn whole_part(number: BigDecimal) -> Option<i128> {
    bigdecimal::ToPrimitive::to_i128(&number)
}

/// What a record's number is multiplied by, as from cents.
#[derive(Debug, Clone, PartialEq)]
pub struct Factor(BigDecimal);

impl FromStr for Factor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let factor = plain(text.trim()).filter(|factor| *factor != BigDecimal::default());
        factor.map(Self).ok_or("a scale is a number other than 0, such as 0.01")
    }
}

impl std::fmt::Display for Factor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.to_plain_string())
    }
}

impl Factor {
    pub fn times(&self, number: &str) -> Option<String> {
        Some((plain(number)? * &self.0).to_plain_string())
    }
}

/// 007 is a code, and differs from 7.
pub(super) fn is_code(text: &str) -> bool {
    matches!(text.trim_start_matches(['-', '+']).as_bytes(), [b'0', b'0'..=b'9', ..])
}

/// The number with a decimal point, and without separators of thousands. None if it is no number with this mark.
pub(super) fn with_point(text: &str, mark: DecimalMark) -> Option<Cow<'_, str>> {
    if is_plain(text) && (mark == DecimalMark::Point || !text.contains('.')) {
        return Some(text.into());
    }
    let [mark, separator] = mark.characters();
    let (whole, fraction) = text.split_once(mark).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups: Vec<&str> = whole.split(|c| c == separator || SPACERS.contains(&c)).collect();
    let (first, last) = (groups[0].trim_start_matches(['-', '+']), groups.len() - 1);
    // In India, all groups but the last have two digits.
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups[last].len() == 3
        && groups[1..].iter().all(|group| (2..=3).contains(&group.len()));
    let number = groups.concat() + &fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default();
    ((last == 0 || is_grouped) && is_plain(&number)).then_some(number.into())
}

pub(super) fn without_currency(text: &str) -> String {
    text.replace(['$', '€', '£', '¥'], "").trim().into()
}

/// The one spelling of each value that is no finite number.
pub(super) fn special(text: &str) -> Option<&'static str> {
    let spellings = [("nan", "NaN"), ("inf", "Infinity"), ("infinity", "Infinity")];
    let negative = [("-inf", "-Infinity"), ("-infinity", "-Infinity")];
    spellings.into_iter().chain(negative).find(|(one, _)| one.eq_ignore_ascii_case(text)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::DecimalMark::{Comma, Point};
    use super::*;

    #[test]
    fn a_number_is_read_only_with_a_mark_that_fits_it() {
        let cases = [
            // text, with a decimal point, with a decimal comma
            ("5.000", Some("5.000"), Some("5000")),
            ("0.500", Some("0.500"), None),
            ("1,234.75", Some("1234.75"), None),
            ("-1.234,75", None, Some("-1234.75")),
            ("1 234,5", None, Some("1234.5")),
            ("12,34,567", Some("1234567"), None),
            ("1,5", None, Some("1.5")),
            ("1.2.3", None, None),
            ("", None, None),
        ];
        for (text, point, comma) in cases {
            assert_eq!([Point, Comma].map(|mark| with_point(text, mark)), [point, comma].map(|one| one.map(Cow::from)));
        }
    }

    #[test]
    fn a_double_stands_only_for_the_digits_that_it_holds() {
        let read = ["0.10", "0.10000000000000001", "9007199254740992", "9007199254740993", "1234567890123456.78"]
            .map(as_double);
        assert_eq!(
            read.each_ref().map(Option::as_deref),
            [Some("0.1"), Some("0.1"), Some("9007199254740992"), None, None]
        );
    }

    #[test]
    fn a_number_has_at_most_1000_characters_and_4_in_its_exponent() {
        let one = |characters: usize| format!("1.{}", "0".repeat(characters - 2));
        assert_eq!([&one(1000), "1e9999", &one(1001), "1e10000"].map(is_plain), [true, true, false, false]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn separators_of_thousands_do_not_change_a_number(whole: u64, cents in 0..100u8) {
            let written = format!("{}.{cents:02}", kvouch_core::words::count(whole));
            let swapped = written.replace('.', "|").replace(',', ".").replace('|', ",");
            for (text, mark) in [(written, Point), (swapped, Comma)] {
                prop_assert_eq!(with_point(&text, mark).map(Cow::into_owned), Some(format!("{whole}.{cents:02}")));
            }
        }
    }
}
