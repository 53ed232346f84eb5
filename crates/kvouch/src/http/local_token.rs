//! The write token that a server makes where its config has none. It lies in a private file, named for the server's port,
//! so that its user's commands find it and other accounts on the machine do not.

use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use kvouch_engine::recovery::random_in_file;
use reqwest::Url;

use super::guard::is_loopback;

pub const NAME: &str = "local-token";

pub fn state_dir() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.state_dir()?.join("kvouch"))
}

/// The user's folder for state, and then the working directory, since a service or a container may have no home.
fn paths(port: u16) -> impl Iterator<Item = PathBuf> {
    state_dir().into_iter().chain([PathBuf::from(".")]).map(move |folder| folder.join(format!("kvouch-{port}.token")))
}

fn is_private(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 == 0)
}

/// Returns the token, and its file.
pub fn read_or_make(port: u16) -> io::Result<(String, PathBuf)> {
    let make = |path: PathBuf| {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
        let token = random_in_file(&path)?;
        if is_private(&path) {
            Ok((token, path))
        } else {
            Err(io::Error::other(format!("others can read {}", path.display())))
        }
    };
    let mut made = Err(io::ErrorKind::NotFound.into());
    for path in paths(port) {
        made = made.or_else(|_| make(path));
    }
    made
}

/// Finds the token only for a loopback URL, so that it is never sent to another machine.
pub fn find(server: &Url) -> Option<String> {
    let port = server.port_or_known_default().filter(|_| server.host_str().is_some_and(is_loopback))?;
    paths(port).filter(|path| is_private(path)).find_map(|path| std::fs::read_to_string(path).ok())
}
