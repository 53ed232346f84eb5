//! Choosing groups and topics by name or glob.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

const LONGEST: usize = 1024;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum PatternError {
    #[error("a name must not be blank")]
    Blank,
    #[error("a name may have at most {LONGEST} bytes")]
    TooLong,
}

/// A name, in which `*` stands for any text and `?` for one character.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Pattern {
    text: String,
    glob: Option<WildMatch>,
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.glob.as_ref().map_or(self.text == name, |glob| glob.matches(name))
    }

    /// Whether the name may be what the writer meant: the pattern has a slip or another letter case, gives only a part
    /// of the name or adds to it, or is written as a regular expression or a list.
    pub fn resembles(&self, name: &str) -> bool {
        let name = letters(name);
        // A single letter is in too many names.
        self.text.split(['|', ',']).map(letters).filter(|part| part.len() > 1).any(|part| {
            let slips = (part.len() / 4).min(2);
            let lengths = (part.len() - slips..=part.len() + slips).filter(|length| *length > 0);
            let mut windows = lengths.flat_map(|length| name.windows(length));
            let adds_to_it = name.len() > 3 && part.windows(name.len()).any(|window| window == name);
            adds_to_it || windows.any(|window| strsim::generic_damerau_levenshtein(window, &part) <= slips)
        })
    }

    /// Whether `wide` plainly matches all that `narrow` does. None stands for every name.
    pub fn covers(wide: Option<&Self>, narrow: Option<&Self>) -> bool {
        wide.is_none_or(|wide| !wide.text.contains('?') && wide.matches(narrow.map_or("*", |narrow| &narrow.text)))
    }

    /// How much of a name the pattern spells out.
    pub fn letter_count(&self) -> usize {
        letters(&self.text).len()
    }

    /// The pattern's text, if it has no wildcard and so matches a single name.
    pub fn exact(&self) -> Option<&str> {
        self.glob.is_none().then_some(&self.text)
    }
}

fn letters(text: &str) -> Vec<char> {
    text.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl TryFrom<String> for Pattern {
    type Error = PatternError;

    fn try_from(text: String) -> Result<Self, PatternError> {
        text.parse()
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        if text.trim().is_empty() {
            return Err(PatternError::Blank);
        }
        if text.len() > LONGEST {
            return Err(PatternError::TooLong);
        }
        Ok(Self { text: text.into(), glob: text.contains(['*', '?']).then(|| WildMatch::new(text)) })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// A choice of names by patterns. If `include` is empty, every name that is not excluded is chosen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
}

impl Selection {
    pub fn matches(&self, name: &str) -> bool {
        (self.include.is_empty() || self.include.iter().any(|pattern| pattern.matches(name)))
            && !self.exclude.iter().any(|pattern| pattern.matches(name))
    }

    pub fn is_all(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    /// The names that the user gave exactly, without a wildcard.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        self.include.iter().filter_map(Pattern::exact).filter(|name| self.matches(name))
    }

    pub fn names(&self, name: &str) -> bool {
        self.named().any(|named| named == name)
    }

    /// The patterns to include that match none of these names. A typo in one would otherwise read as "all is well".
    pub fn unmatched<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Vec<&Pattern> {
        self.include.iter().filter(|pattern| !names.clone().any(|name| pattern.matches(name))).collect()
    }

    /// Whether the selection has no wildcard, so that `named` lists all that it can choose.
    pub fn is_exact(&self) -> bool {
        !self.include.is_empty() && self.include.iter().all(|pattern| pattern.exact().is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_pattern_resembles_the_name_that_was_meant() {
        let resembles = |text: &str| text.parse::<Pattern>().unwrap().resembles("billing-eu");
        for text in [
            "biling*",
            "Billing-EU",
            "billing",
            "^billing.*$",
            "(fraud|billing)-.+",
            "crm, billing_eu",
            "bililng-eu",
            "prod.billing-eu-service",
        ] {
            assert!(resembles(text), "{text}");
        }
        for text in ["shipping-*", "us", "*", "fraud|crm"] {
            assert!(!resembles(text), "{text}");
        }
    }

    #[test]
    fn an_exclusion_beats_an_inclusion() {
        let patterns = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        let selection = Selection { include: patterns(&["pay-*", "a.b", "old"]), exclude: patterns(&["*-v?", "old"]) };
        let chosen: Vec<_> =
            ["pay-eu", "pay-v2", "a.b", "axb", "old"].into_iter().filter(|name| selection.matches(name)).collect();
        assert_eq!(chosen, ["pay-eu", "a.b"]);
        assert_eq!(selection.named().collect::<Vec<_>>(), ["a.b"]);
    }
}
