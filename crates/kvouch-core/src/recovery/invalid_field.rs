//! The error for a contract or a decision that has a wrong field.

#[derive(Debug, thiserror::Error)]
#[error("`{key}` {problem}")]
pub struct InvalidField {
    key: &'static str,
    problem: String,
}

pub(super) fn invalid(key: &'static str, problem: impl Into<String>) -> InvalidField {
    InvalidField { key, problem: problem.into() }
}
