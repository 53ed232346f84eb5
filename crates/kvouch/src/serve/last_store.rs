//! Notices a restart in another working directory, where a relative path would lead to a new and empty store.

use std::path::Path;
use std::{fs, io};

use crate::exit::Failure;

/// `state_dir` is that of the server's port. `new_store` is the path of a SQLite store that is about to be made.
pub fn refuse_if_moved(state_dir: &Path, config: &Path, new_store: &Path) -> Result<(), Failure> {
    let last = |link: &str| state_dir.join(link).canonicalize().ok();
    match last("store").filter(|_| last("config") == config.canonicalize().ok()) {
        Some(last) if new_store.is_relative() && last.ends_with(new_store.strip_prefix(".").unwrap_or(new_store)) => {
            let (new, last) = (new_store.display(), last.display());
            Err(Failure::bad_input(format!("{new} would be a new store here, and this config last ran with {last}"))
                .hint("give the store's whole path: that one to carry on, or another to start anew"))
        }
        _ => Ok(()),
    }
}

pub fn remember(state_dir: &Path, config: &Path, store: &Path) -> io::Result<()> {
    fs::create_dir_all(state_dir)?;
    for (link, target) in [("config", config), ("store", store)] {
        fs::remove_file(state_dir.join(link)).ok();
        std::os::unix::fs::symlink(std::path::absolute(target)?, state_dir.join(link))?;
    }
    Ok(())
}
