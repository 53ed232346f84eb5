//! `kvouch recovery mismatches`.

use std::io::Write;

use super::client::Client;
use super::common_args::BackendArgs;
use super::context::Context;
use super::json::Typed;
use super::view::mismatch_line;
use crate::console::{Console, Format};
use crate::display::printable;
use crate::exit::{Exit, Failure};

pub async fn list(
    run: &str,
    backend: &BackendArgs,
    context: &Context<'_>,
    console: &mut Console,
) -> Result<Exit, Failure> {
    let (client, mut exit) = (Client::for_run(backend, context, run, false).await?, Exit::Holds);
    let listing = client.mismatches(run, |one| {
        exit = Exit::Violation;
        match console.format {
            Format::Json => console.json_lines([Typed { r#type: "mismatch", object: one }]),
            Format::Table => {
                console.write(|out| writeln!(out, "{}", printable(&mismatch_line(&one.check, &one.mismatch))))
            }
        }
    });
    listing.await.map(|()| exit)
}
