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

    /// The pattern's text, if it has no wildcard and so matches a single name.
    pub fn exact(&self) -> Option<&str> {
        self.glob.is_none().then_some(&self.text)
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
#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
}

impl Selection {
    pub fn matches(&self, name: &str) -> bool {
        (self.include.is_empty() || self.include.iter().any(|pattern| pattern.matches(name)))
            && !self.exclude.iter().any(|pattern| pattern.matches(name))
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
    fn an_exclusion_beats_an_inclusion() {
        let patterns = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        let selection = Selection { include: patterns(&["pay-*", "a.b", "old"]), exclude: patterns(&["*-v?", "old"]) };
        let chosen: Vec<_> =
            ["pay-eu", "pay-v2", "a.b", "axb", "old"].into_iter().filter(|name| selection.matches(name)).collect();
        assert_eq!(chosen, ["pay-eu", "a.b"]);
        assert_eq!(selection.named().collect::<Vec<_>>(), ["a.b"]);
    }
}
