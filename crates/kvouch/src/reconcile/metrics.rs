//! The series about the tables that `serve` checks.

use std::sync::Arc;

use kvouch_core::finding::Verdict;
use kvouch_core::reconcile::Kind;
use kvouch_engine::jobs::ReconcileReport;
use kvouch_engine::runtime::Snapshot;

use crate::metrics::text::{Labels, Text, count, flag};

pub fn write(text: &mut Text, topics: &[Arc<Snapshot<ReconcileReport>>]) {
    let mut tables = Vec::new();
    for (topic, table) in topics.iter().flat_map(|topic| topic.tables.iter().map(move |table| (topic, table))) {
        let labels = Labels::of(&[("cluster", &topic.cluster), ("topic", &topic.topic), ("check", &table.check)]);
        tables.push((labels, (topic.verdict_on(table).0, &table.state, topic.is_stale())));
    }
    text.each("kvouch_table_up", "Whether a check runs, and has a verdict.", &tables, |(verdict, state, is_stale)| {
        flag(*verdict != Verdict::Inconclusive && state.failure().is_none() && !is_stale)
    });
    text.each(
        "kvouch_table_full_pass_timestamp_seconds",
        "When the last full pass began.",
        &tables,
        |(_, state, _)| state.full_pass.as_ref().map(|pass| pass.began_at.millis() as f64 / 1000.0),
    );
    text.each(
        "kvouch_table_looked_up_keys_total",
        "Keys of new records whose rows were looked up.",
        &tables,
        |(_, state, _)| count(Some(state.keys_looked_up)),
    );
    let judged = || tables.iter().filter(|(_, (verdict, ..))| *verdict != Verdict::Inconclusive);
    text.family("kvouch_table_wrong_rows", "Rows that are known to be wrong, by kind.");
    for (labels, (_, state, _)) in judged() {
        for kind in Kind::ALL.into_iter().filter(|kind| *kind != Kind::Returned) {
            text.line(
                &labels.and(&[("kind", kind.name())]),
                count(Some(state.wrong.by_kind.get(&kind).copied().unwrap_or(0))),
            );
        }
    }
    text.family("kvouch_table_wrong_values", "Rows that are known to be wrong in a column.");
    for (labels, (_, state, _)) in judged() {
        state
            .wrong
            .by_column
            .iter()
            .for_each(|(column, rows)| text.line(&labels.and(&[("column", column)]), count(Some(*rows))));
    }
}
