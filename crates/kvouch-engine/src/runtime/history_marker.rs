//! A file outside the store, which says that this config has stored history. An empty store is then a loss, and no first start.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Once;

use xxhash_rust::xxh3::xxh3_64;

pub(crate) struct HistoryMarker {
    path: Option<PathBuf>,
    pub was_set_at_start: bool,
    setting: Once,
}

impl HistoryMarker {
    pub fn new(state_dir: Option<&Path>, config_path: Option<&Path>) -> Self {
        let name = config_path.map(|path| format!("history-{:016x}", xxh3_64(path.as_os_str().as_encoded_bytes())));
        let path = state_dir.zip(name).map(|(folder, name)| folder.join(name));
        Self { was_set_at_start: path.as_ref().is_some_and(|path| path.exists()), path, setting: Once::new() }
    }

    pub fn set(&self) {
        let create = |path: &PathBuf| path.parent().map_or(Ok(()), fs::create_dir_all).and(fs::write(path, ""));
        self.setting.call_once(|| {
            if let Some(Err(error)) = self.path.as_ref().map(create) {
                tracing::warn!(%error, "the loss of the store would not be noticed, since a file could not be made");
            }
        });
    }
}
