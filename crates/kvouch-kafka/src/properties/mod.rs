//! The `client.properties` that a user already has, in Java's spelling or librdkafka's.
//!
//! Any value may be a secret, so none is ever printed: an error names the setting and where it stands.

mod providers;
mod syntax;

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

const LARGEST_FILE: u64 = 4 << 20;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct PropertyError {
    pub message: String,
    pub hint: Option<String>,
}

impl PropertyError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None }
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

#[derive(Clone)]
pub(crate) struct Property {
    pub name: String,
    value: String,
    /// Such as `client.properties:7`.
    origin: String,
    /// The folder of the file that the setting came from.
    folder: Option<PathBuf>,
    /// How a backslash was read, if the setting was written with one.
    pub backslash_rule: Option<&'static str>,
}

impl fmt::Debug for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.name, self.origin)
    }
}

impl Property {
    pub fn value(&self) -> &str {
        &self.value
    }

    /// A relative path is taken from the working folder, as Kafka's clients do, or else from beside the file.
    pub fn path(&self) -> PathBuf {
        let path = Path::new(&self.value);
        let beside = self.folder.as_ref().map(|folder| folder.join(path));
        beside.filter(|beside| !path.exists() && beside.exists()).unwrap_or_else(|| path.into())
    }

    /// The file that the value names.
    pub fn read(&self) -> Result<Vec<u8>, PropertyError> {
        let path = self.path();
        // Someone who pastes a key in place of its path must not see it printed.
        let is_key = self.value.contains("-----")
            || self.value.len() > 200
            || ["LS0t", "MI"].iter().any(|start| self.value.starts_with(start));
        let shown = if is_key { "it as a path".into() } else { path.display().to_string() };
        read(&path).map_err(|error| self.error(format!("cannot read {shown}: {error}")))
    }

    pub fn flag(&self) -> Result<bool, PropertyError> {
        match self.value.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err(self.error("write true or false")),
        }
    }

    pub fn error(&self, cause: impl fmt::Display) -> PropertyError {
        PropertyError::new(format!("{}: {}: {cause}", self.origin, self.name))
    }
}

/// Settings from files and flags. Of two with one meaning, the later wins.
#[derive(Debug, Clone, Default)]
pub struct Properties(Vec<Property>);

impl Properties {
    pub fn add_file(&mut self, path: &Path) -> Result<(), PropertyError> {
        let bytes = read(path).map_err(|error| PropertyError::new(format!("{}: {error}", path.display())))?;
        self.add_contents(&bytes, path)
    }

    /// `bytes` are the contents of the file at `path`.
    pub fn add_contents(&mut self, bytes: &[u8], path: &Path) -> Result<(), PropertyError> {
        let entries =
            syntax::parse(bytes).map_err(|error| PropertyError::new(format!("{}:{error}", path.display())))?;
        for entry in entries {
            self.add(&entry.key, &entry.value, format!("{}:{}", path.display(), entry.line), path.parent());
            self.0.last_mut().into_iter().for_each(|added| added.backslash_rule = entry.backslash_rule);
        }
        Ok(())
    }

    /// `origin` says where the setting was written, for errors.
    pub fn add(&mut self, name: &str, value: &str, origin: String, folder: Option<&Path>) {
        let mut name = name.trim().to_owned();
        // Java would pass over `Security.Protocol` and speak plain text. Nobody who writes that means it.
        if is_security(&name.to_ascii_lowercase()) {
            name.make_ascii_lowercase();
        }
        self.0.push(Property {
            name,
            value: value.trim().into(),
            origin,
            folder: folder.map(Path::to_owned),
            backslash_rule: None,
        });
    }

    /// Removes a setting under all its `names`, and returns the one that counts. A blank value is still a value.
    pub(crate) fn take(&mut self, names: &[&str]) -> Option<Property> {
        self.take_if(|name| names.contains(&name)).pop()
    }

    /// The last of several settings with one meaning. A blank undoes only its own name, since templates list them all.
    pub(crate) fn take_nonblank(&mut self, names: &[&str]) -> Option<Property> {
        self.take_effective(|name| names.contains(&name)).pop()
    }

    /// Removes the `wanted` settings, and returns the last of each name unless it is blank.
    pub(crate) fn take_effective(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<Property> {
        let mut effective: Vec<Property> = Vec::new();
        for property in self.take_if(wanted) {
            effective.retain(|earlier| earlier.name != property.name);
            effective.extend(Some(property).filter(|property| !property.value.is_empty()));
        }
        effective
    }

    /// Java writes Latin-1, so bytes that are not UTF-8 are an error only in the settings that are `wanted`.
    pub(crate) fn check_encoding(&self, wanted: impl Fn(&str) -> bool) -> Result<(), PropertyError> {
        match self.0.iter().find(|one| wanted(&one.name) && syntax::is_garbled(&one.value)) {
            Some(garbled) => Err(garbled.error("the value is not UTF-8 text").with_hint(syntax::ENCODING_HINT)),
            None => Ok(()),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Property> {
        self.0.iter()
    }

    pub(crate) fn take_if(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<Property> {
        self.0.extract_if(.., |property| wanted(&property.name)).collect()
    }
}

pub(crate) fn is_tls(name: &str) -> bool {
    name.starts_with("ssl.") || name.starts_with("enable.ssl.")
}

pub(crate) fn is_sasl(name: &str) -> bool {
    name.starts_with("sasl.") || name.starts_with("enable.sasl.")
}

pub(crate) fn is_security(name: &str) -> bool {
    is_tls(name) || is_sasl(name) || name.starts_with("security.")
}

pub(crate) fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(std::io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE >> 20)));
    }
    Ok(bytes)
}
