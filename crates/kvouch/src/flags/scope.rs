//! The flags that choose groups and topics.

use clap::Args;
use kvouch_core::pattern::{Pattern, Selection};
use kvouch_kafka::Scope;

#[derive(Debug, Args)]
#[command(next_help_heading = "Groups and topics")]
pub struct ScopeArgs {
    /// A group's name, or a glob with * and ?; may be repeated
    #[arg(short, long, value_name = "GLOB")]
    group: Vec<Pattern>,
    /// Leave these groups out
    #[arg(long, value_name = "GLOB")]
    exclude_group: Vec<Pattern>,
    #[command(flatten)]
    topics: TopicArgs,
}

#[derive(Debug, Args)]
pub struct TopicArgs {
    /// A topic's name, or a glob with * and ?; may be repeated
    #[arg(short, long, value_name = "GLOB")]
    topic: Vec<Pattern>,
    /// Leave these topics out
    #[arg(long, value_name = "GLOB")]
    exclude_topic: Vec<Pattern>,
}

impl ScopeArgs {
    pub fn scope(&self) -> Scope {
        let groups = Selection { include: self.group.clone(), exclude: self.exclude_group.clone() };
        Scope { groups, topics: self.topics.selection() }
    }
}

impl TopicArgs {
    pub fn selection(&self) -> Selection {
        Selection { include: self.topic.clone(), exclude: self.exclude_topic.clone() }
    }
}
