//! Secrets from variables and files, written as for Kafka's config providers: `${env:NAME}`, `${file:PATH:KEY}` and
//! `${dir:FOLDER:FILE}`.

use std::path::Path;

use super::{Properties, PropertyError, read, syntax};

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

fn provide(class: &str, place: &str) -> Result<String, String> {
    let (path, key) = place.rsplit_once(':').unwrap_or(("", place));
    let contents = |path: &Path| read(path).map_err(|error| format!("cannot read {}: {error}", path.display()));
    match class {
        "EnvVarConfigProvider" => std::env::var(key).map_err(|_| format!("the variable {key} is not set")),
        "FileConfigProvider" if path.is_empty() => {
            Err("write ${file:PATH:KEY}, or ${dir:FOLDER:FILE} for a whole file".into())
        }
        "FileConfigProvider" => {
            let entries =
                syntax::parse(&contents(path.as_ref())?).map_err(|(line, cause)| format!("{path}:{line}: {cause}"))?;
            entries
                .into_iter()
                .rfind(|entry| entry.key == key)
                .map(|entry| entry.value)
                .ok_or_else(|| format!("{path} has no key {key}"))
        }
        "DirectoryConfigProvider" => {
            let text =
                String::from_utf8(contents(&Path::new(path).join(key))?).map_err(|_| format!("{key} is not UTF-8"))?;
            Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
        }
        _ => Err(format!("the config provider {class} is Java code, which kvouch can't run")),
    }
}
