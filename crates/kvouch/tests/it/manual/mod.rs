//! The manual is true: its commands run, its links lead somewhere, and its reference is current.
//!
//! With `KVOUCH_UPDATE_DOCS=1`, these tests rewrite the generated pages, and each output that no longer fits.

mod guides;
mod links;
mod reference;
mod schema_tables;
mod session;

fn is_updating() -> bool {
    std::env::var_os("KVOUCH_UPDATE_DOCS").is_some()
}
