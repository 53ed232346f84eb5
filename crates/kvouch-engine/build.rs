//! Gives this build a layout version: a hash of the sources whose types instances exchange as positional bytes.
//!
//! A number that had to be raised by hand would be forgotten, and two builds would then misread each other.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for folder in ["../kvouch-core/src", "../kvouch-kafka/src", "src"] {
        println!("cargo::rerun-if-changed={folder}");
        hash(Path::new(folder), &mut hasher)?;
    }
    println!("cargo::rustc-env=KVOUCH_LAYOUT={:016x}", hasher.finish());
    Ok(())
}

fn hash(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        entries.iter().try_for_each(|entry| hash(entry, hasher))?;
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        hasher.write(&fs::read(path)?);
    }
    Ok(())
}
