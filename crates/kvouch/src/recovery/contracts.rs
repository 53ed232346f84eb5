//! Reads contracts, and drafts one from findings.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use kvouch_core::recovery::{Contract, ContractFile, Gathered, Wanted, gather};
use kvouch_core::text::decoding;
use kvouch_core::words;
use kvouch_engine::Clock;
use serde_json::Value;

use super::args::FindingsArgs;
use super::client::Client;
use super::common_args::BackendArgs;
use super::context::Context;
use super::files::{bad_file, draft_text, open, write_file};
use crate::config::{UNNAMED_CLUSTER, read_yaml};
use crate::console::Console;
use crate::console::csv::unguarded;
use crate::exit::{Exit, Failure};

const LARGEST_FINDINGS: u64 = 256 << 20;

pub fn read(path: &Path) -> Result<Contract, Failure> {
    let file: ContractFile =
        read_yaml(path)?.ok_or_else(|| bad_file(path, "it is empty, and must have a `recovery_run`"))?;
    file.recovery_run.check().map_err(|error| bad_file(path, error)).map(|()| file.recovery_run)
}

pub async fn draft(
    args: &FindingsArgs,
    to: Option<&Path>,
    backend: &BackendArgs,
    context: &Context<'_>,
    console: &mut Console,
) -> Result<Exit, Failure> {
    let path = args.from_findings.clone().unwrap_or_default();
    // Room that is never written to costs nothing, while growing would take twice the limit.
    let mut bytes = Vec::with_capacity(LARGEST_FINDINGS as usize + 1);
    decoding(open(&path)?)
        .take(LARGEST_FINDINGS + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| bad_file(&path, error))?;
    if bytes.len() as u64 > LARGEST_FINDINGS {
        return Err(bad_file(&path, format!("it is larger than {} MiB", LARGEST_FINDINGS >> 20)));
    }
    let wanted = Wanted { kinds: args.kind.clone(), topic: args.topic.clone(), group: args.group.clone() };
    let Gathered { mut contract, is_counted, left_out } =
        gather(objects(&path, &bytes)?.into_iter(), &wanted, Clock::default().now())
            .map_err(|error| bad_file(&path, error))?;
    contract.owner = backend.by().name;
    contract.source.cluster.take_if(|name| name == UNNAMED_CLUSTER);
    contract.check().map_err(|error| bad_file(&path, error))?;
    if !is_counted {
        let counting = async { Client::for_contract(backend, context, &contract).await?.plan(contract.clone()).await };
        let report = counting
            .await
            .map_err(|failure| failure.about("these findings count offsets, so the records among them must be read"))?;
        contract.expectations.expected_record_count = report.tally.selected;
        if report.tally.selected == 0 {
            return Err(Failure::bad_input("the log has no record at those offsets any more"));
        }
    }
    for (kind, records) in left_out {
        console.warn(&format!("left out: {} with the finding {kind}", words::counted(records, "record")));
    }
    let text = draft_text(&contract)?;
    match to {
        Some(path) => write_file(path, text, false)?,
        None => console.write(|out| out.write_all(text.as_bytes()))?,
    }
    Ok(Exit::Holds)
}

/// The objects of JSON or the rows of a CSV, each with its line. An answer of the API has its objects as `items`.
fn objects(path: &Path, bytes: &[u8]) -> Result<Vec<(u64, Value)>, Failure> {
    let mut objects = Vec::new();
    if bytes.trim_ascii_start().starts_with(b"{") {
        let (mut stream, mut line, mut counted) =
            (serde_json::Deserializer::from_slice(bytes).into_iter::<Value>(), 1, 0);
        while let Some(object) = stream.next() {
            let mut object = object.map_err(|error| bad_file(path, format!("it is not JSON: {error}")))?;
            line += bytes[std::mem::replace(&mut counted, stream.byte_offset())..counted]
                .iter()
                .filter(|byte| **byte == b'\n')
                .count() as u64;
            match object.get_mut("items").map(Value::take) {
                Some(Value::Array(items)) => objects.extend(items.into_iter().map(|item| (line, item))),
                _ => objects.extend((object["type"] != "window").then_some((line, object))),
            }
        }
        return Ok(objects);
    }
    let has_header =
        |line: &String| ["kind", "partition", "from", "to"].iter().all(|name| line.to_lowercase().contains(name));
    let header = BufReader::new(bytes).lines().map_while(Result::ok).find(has_header);
    let header = header
        .ok_or_else(|| bad_file(path, "it is neither JSON nor a CSV of findings: write it with -o json or -o csv"))?;
    let separator = b",;\t|"
        .iter()
        .copied()
        .max_by_key(|separator| header.bytes().filter(|byte| byte == separator).count())
        .unwrap_or(b',');
    let mut names = Vec::new();
    for record in csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(bytes)
        .into_records()
    {
        let record = record.map_err(|error| bad_file(path, error))?;
        if names.iter().any(|name| name == "kind") {
            let cells = record.iter().map(|cell| Value::from(unguarded(cell)));
            objects.push((
                record.position().map_or(0, csv::Position::line),
                Value::Object(names.iter().cloned().zip(cells).collect()),
            ));
        } else {
            names = record.iter().map(|name| name.trim().to_lowercase().replace(' ', "_")).collect();
        }
    }
    Ok(objects)
}
