//! A librdkafka plug-in that sends the receipts which `kvouch audit` reads. `docs/reference/clients.md` is its manual.
//!
//! librdkafka's hooks enter records in a [`session::Session`], which cuts them into receipts. A
//! [`reporter::Reporter`] sends those from a thread of its own.

mod entry;
#[allow(unsafe_code)]
mod ffi;
mod pending_receipt;
mod phantoms;
mod reporter;
mod session;
mod settings;
#[cfg(test)]
mod tests;
mod unanswered;

use std::io::Write;

/// The application's own log callback may not expect our thread, and `eprintln!` panics on a closed pipe.
fn warn(message: &str) {
    let _ = std::io::stderr().write_all(format!("kvouch: {message}\n").as_bytes());
}
