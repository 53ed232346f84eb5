//! AWS's shared `config` and `credentials` files.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use super::environment::Environment;
use crate::properties::read;

pub(super) type Profile = BTreeMap<String, String>;

/// `None` if neither file has such a profile. Where both set a key, `credentials` wins.
pub(super) fn load(name: &str, environment: &Environment) -> Result<Option<Profile>, String> {
    let mut profile = None;
    for (variable, file) in [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")] {
        let at_home = || Some(std::env::home_dir()?.join(".aws").join(file));
        let Some(path) = environment.get(&[variable]).map(PathBuf::from).or_else(at_home) else { continue };
        match read(&path) {
            Ok(bytes) => merge(&mut profile, &String::from_utf8_lossy(&bytes), name, file == "config"),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
        }
    }
    Ok(profile)
}

fn merge(profile: &mut Option<Profile>, text: &str, name: &str, is_config: bool) {
    let (mut inside, mut nested) = (false, false);
    for line in text.trim_start_matches('\u{feff}').lines() {
        let indented = line.starts_with([' ', '\t']);
        // A comment starts a line or follows a space. Elsewhere the mark is part of a value.
        let starts_comment = |&(at, _): &(usize, &str)| at == 0 || line[..at].ends_with([' ', '\t']);
        let line = line.match_indices(['#', ';']).find(starts_comment).map_or(line, |(at, _)| &line[..at]).trim();
        if let Some((header, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            inside = match header.split_whitespace().collect::<Vec<_>>()[..] {
                ["profile", found] => is_config && found == name,
                [found] => found == name && (!is_config || name == "default"),
                _ => false,
            };
            nested = false;
            if inside {
                profile.get_or_insert_default();
            }
        } else if let Some((key, value)) = line.split_once('=').filter(|_| inside && !(nested && indented)) {
            // A key without a value opens a block of one service's own settings.
            nested = value.is_empty();
            if !nested {
                profile.get_or_insert_default().insert(key.trim().to_lowercase(), value.trim().into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_merged_from_both_files() {
        let config = "[ops]\nx=1\n[profile ops] # ours\nregion = eu-west-1 ; why\ns3 =\n  region = other\nkey=old\n[default]\ny=2";
        let mut profile = None;
        merge(&mut profile, config, "ops", true);
        merge(&mut profile, "[ops]\r\n# z=3\r\nKey = a#b==\r\n", "ops", false);
        let expected = [("key", "a#b=="), ("region", "eu-west-1")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!(profile, Some(expected.into()));
    }
}
