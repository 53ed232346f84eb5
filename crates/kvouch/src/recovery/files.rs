//! Opens the files that a command reads, and writes contracts, evidence and reports.

use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use kvouch_core::recovery::{Contract, ContractFile};

use crate::exit::Failure;

pub fn bad_file(path: &Path, why: impl Display) -> Failure {
    Failure::bad_input(format!("{}: {why}", path.display()))
}

/// `-` is standard input.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>, Failure> {
    match path {
        _ if path == Path::new("-") => Ok(Box::new(std::io::stdin())),
        _ if path.is_dir() => Err(bad_file(path, "it is a folder")),
        _ => Ok(Box::new(File::open(path).map_err(|error| bad_file(path, error))?)),
    }
}

/// The file is whole, or as it was. A contract may have been edited by hand, and so is never replaced.
pub fn write_file(path: &Path, text: String, may_replace: bool) -> Result<(), Failure> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        if may_replace { file.persist(path) } else { file.persist_noclobber(path) }
            .map(drop)
            .map_err(|error| error.error)
    };
    write().map_err(|error: std::io::Error| {
        Failure::bad_input(format!("cannot write {}: {}", path.display(), error.kind()))
    })
}

pub fn contract_text(contract: &Contract) -> Result<String, Failure> {
    serde_saphyr::to_string(&ContractFile { recovery_run: contract.clone() })
        .map_err(|error| Failure::could_not_run(format!("cannot write the contract as YAML: {error}")))
}

pub fn draft_text(contract: &Contract) -> Result<String, Failure> {
    let advice =
        "Name the source of truth, and add checks of the state, before you run `kvouch recovery plan` on this.";
    let advice = if contract.observer().is_some() {
        "Give the reason before you run `kvouch recovery plan` on this."
    } else {
        advice
    };
    Ok(format!("# {advice}\n{}", contract_text(contract)?))
}
