//! Secrets from variables and files, written as for Kafka's config providers: `${env:NAME}`, `${file:PATH:KEY}` and
//! `${dir:FOLDER:FILE}`.

use std::path::{Path, PathBuf};

use super::syntax::{self, ENCODING_HINT, SyntaxError, is_garbled};
use super::{Properties, PropertyError, read};

#[derive(Debug, thiserror::Error)]
enum ProviderError {
    #[error("the variable {0} is not set")]
    Unset(String),
    #[error("write ${{file:PATH:KEY}}, or ${{dir:FOLDER:FILE}} for a whole file")]
    NoPath,
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("{0}:{1}")]
    Syntax(String, SyntaxError),
    #[error("{0} is not UTF-8 text: {ENCODING_HINT}")]
    NotUtf8(String),
    #[error("{path} has no key {key}")]
    NoKey { path: String, key: String },
    #[error("the config provider {0} is Java code, which kvouch can't run")]
    JavaClass(String),
}

impl Properties {
    /// Resolves the references in the settings that are `wanted`. Others may use providers that we lack.
    pub(crate) fn resolve_references(&mut self, wanted: impl Fn(&str) -> bool) -> Result<(), PropertyError> {
        let declared = self.take_if(|name| name.starts_with("config.providers.") && name.ends_with(".class"));
        let class_of = |alias: &str| {
            let declared = declared.iter().rfind(|one| one.name == format!("config.providers.{alias}.class"));
            declared.and_then(|one| one.value.rsplit('.').next()).or(match alias {
                "env" => Some("EnvVarConfigProvider"),
                "file" => Some("FileConfigProvider"),
                "dir" | "directory" => Some("DirectoryConfigProvider"),
                _ => None,
            })
        };
        for property in self.0.iter_mut().filter(|property| wanted(&property.name)) {
            let (mut resolved, mut rest) = (String::new(), property.value.as_str());
            while let Some((before, after)) = rest.split_once("${") {
                let reference = after.split_once('}').and_then(|(inside, after)| {
                    let (alias, place) = inside.split_once(':')?;
                    Some((class_of(alias)?, place, after))
                });
                // As in Kafka, what names no provider is left as it is: it may be part of a password.
                (resolved, rest) = match reference {
                    Some((class, place, after)) => {
                        (resolved + before + &provide(class, place).map_err(|cause| property.error(cause))?, after)
                    }
                    None => (resolved + before + "${", after),
                };
            }
            property.value = resolved + rest;
        }
        Ok(())
    }
}

fn provide(class: &str, place: &str) -> Result<String, ProviderError> {
    let (path, key) = place.rsplit_once(':').unwrap_or(("", place));
    let contents = |path: &Path| read(path).map_err(|error| ProviderError::Unreadable(path.into(), error));
    match class {
        "EnvVarConfigProvider" => std::env::var(key).map_err(|_| ProviderError::Unset(key.into())),
        "FileConfigProvider" if path.is_empty() => Err(ProviderError::NoPath),
        "FileConfigProvider" => {
            let entries = syntax::parse(&contents(path.as_ref())?);
            let entries = entries.map_err(|error| ProviderError::Syntax(path.into(), error))?;
            match entries.into_iter().rfind(|entry| entry.key == key) {
                Some(entry) if is_garbled(&entry.value) => {
                    Err(ProviderError::NotUtf8(format!("{path}:{}", entry.line)))
                }
                Some(entry) => Ok(entry.value),
                None => Err(ProviderError::NoKey { path: path.into(), key: key.into() }),
            }
        }
        "DirectoryConfigProvider" => match kvouch_core::text::decode(&contents(&Path::new(path).join(key))?) {
            Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).into()),
            Err(_) => Err(ProviderError::NotUtf8(key.into())),
        },
        _ => Err(ProviderError::JavaClass(class.into())),
    }
}
