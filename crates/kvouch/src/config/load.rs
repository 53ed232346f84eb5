//! Reads the config and other files that users write, and words its errors.

use std::io::Read;
use std::path::Path;

use kvouch_core::{text, words};
use serde_saphyr::Error;

use crate::exit::Failure;

const LARGEST_FILE: usize = 4 << 20;

/// Returns None for a file without a document.
pub fn read_yaml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>, Failure> {
    let text =
        read_text(path, LARGEST_FILE).map_err(|error| Failure::bad_input(format!("{}: {error}", path.display())))?;
    // A snippet of the file could show a password on a neighbouring line.
    let options = serde_saphyr::options! { with_snippet: false, budget: serde_saphyr::budget! { max_nodes: LARGEST_FILE, max_events: 2 * LARGEST_FILE } };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| explain(path, &error))
}

pub fn read_text(path: &Path, largest: usize) -> std::io::Result<String> {
    let file = std::fs::File::open(path)?;
    // A pipe has no length, and growing would take twice the limit.
    let length = Some(file.metadata()?).filter(|about| about.is_file()).map_or(u64::MAX, |about| about.len());
    let mut bytes = Vec::with_capacity(length.min(largest as u64) as usize + 1);
    file.take(largest as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > largest {
        return Err(std::io::Error::other(format!("it is larger than {} MiB", largest >> 20)));
    }
    Ok(text::decode(&bytes).map_err(std::io::Error::other)?.into_owned())
}

fn explain(path: &Path, error: &Error) -> Failure {
    let place = error.location().map(|at| format!(":{}:{}", at.line(), at.column())).unwrap_or_default();
    let failure = |cause: &str| Failure::bad_input(format!("{}{place}: {cause}", path.display()));
    if let Error::SerdeUnknownField { field, expected, .. } = error.original_error() {
        // Text that a missing space has run into its key may be a password.
        return match field.split_once([':', '=']) {
            Some((key, _)) => failure(&format!("`{key}` must be followed by a colon and a space")),
            None => failure(&format!("unknown key `{field}`")).hint(suggest(field, expected)),
        };
    }
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    failure(message.rsplit_once(" at line ").map_or(&message, |(cause, _)| cause))
}

pub fn suggest(given: &str, known: &[&str]) -> String {
    let likeness = |known: &&str| strsim::jaro_winkler(&given.to_lowercase().replace(['-', '.'], "_"), known);
    match known
        .iter()
        .max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
        .filter(|best| likeness(best) > 0.8)
    {
        Some(best) => format!("did you mean `{best}`?"),
        None => format!("those that exist here are {}", words::list_all(known)),
    }
}
