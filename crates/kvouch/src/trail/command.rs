//! `kvouch trail`.

use std::io::Write;

use clap::Args;
use kvouch_core::Timestamp;
use kvouch_store::{Store, TrailKind, TrailQuery};

use super::kind::trail_kind;
use crate::config::BaseConfig;
use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::flags::store::StoreArgs;
use crate::flags::time;

const PAGE: usize = 1000;

#[derive(Debug, Args)]
pub struct TrailArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// Only lag reports, alerts, lasting events, or findings
    #[arg(long = "type", value_name = "lag|alert|event|finding", value_parser = trail_kind)]
    kind: Option<TrailKind>,
    /// A group's exact name
    #[arg(short, long)]
    group: Option<String>,
    /// A topic's exact name
    #[arg(short, long)]
    topic: Option<String>,
    /// From then on: an instant such as 2026-03-01T00:00:00Z, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::past)]
    since: Option<Timestamp>,
    /// Up to then
    #[arg(long, value_name = "TIME", value_parser = time::past)]
    until: Option<Timestamp>,
}

impl TrailArgs {
    pub async fn run(self, connect: &ConnectArgs, config: &BaseConfig, console: &mut Console) -> Result<Exit, Failure> {
        let store = Store::open_existing(&self.store.location(config)).await?;
        let mut query = TrailQuery {
            cluster: connect.cluster_name().map(String::from),
            kind: self.kind,
            group_id: self.group,
            topic: self.topic,
            since: self.since,
            until: self.until,
            after: None,
            limit: PAGE,
        };
        while !console.is_closed() {
            let entries = store.trail(query.clone()).await?;
            let Some((last, _)) = entries.last() else { break };
            query.after = Some(*last);
            console.write(|out| entries.iter().try_for_each(|(_, json)| writeln!(out, "{json}")))?;
        }
        if query.after.is_none() {
            console.warn("nothing in the trail matches; groups and topics are matched by their exact names");
        }
        Ok(Exit::Holds)
    }
}
