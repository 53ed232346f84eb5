//! `kvouch schema`.

use std::io::Write;

use clap::Subcommand;
use kvouch_core::check_evidence::CheckEvidence;
use kvouch_core::recovery::{ContractFile, VerdictReport};
use kvouch_engine::json::{AlertJson, AuditFinding, EventJson, FindingJson, LagJson};
use kvouch_engine::recovery::EvidenceFile;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::config_command::CheckJson;
use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::recovery::drill_view;
use crate::recovery::json::{
    IngestTotalsJson, MismatchJson, PlanJson, PreflightJson, PurgeJson, RejectedLineJson, StatusJson, VerificationJson,
};
use crate::{audit, diff, doctor, notify, reconcile, replicas, store, watch};

#[derive(Debug, Subcommand)]
pub enum SchemaCommand {
    /// The objects that -o json prints
    Output,
    /// A recovery's contract
    Contract,
    /// A recovery's evidence
    Evidence,
    /// What the evidence of `reconcile`, `diff` or `audit` has under `evidence`
    CheckEvidence,
}

impl SchemaCommand {
    pub fn run(self, console: &mut Console) -> Result<Exit, Failure> {
        let schema = match self {
            Self::Output => output(),
            Self::Contract => schemars::schema_for!(ContractFile).to_value(),
            Self::Evidence => schemars::schema_for!(EvidenceFile).to_value(),
            Self::CheckEvidence => schemars::schema_for!(CheckEvidence).to_value(),
        };
        console.write(|out| writeln!(out, "{schema:#}")).map(|()| Exit::Holds)
    }
}

fn of<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Schema {
    schemas.subschema_for::<T>()
}

fn output() -> Value {
    let schemas = &mut SchemaSettings::draft2020_12().for_serialize().into_generator();
    let objects = [
        ("lag, trail", "lag", of::<LagJson<'_>>(schemas)),
        ("lag --watch, replicas --watch, backtest, trail", "alert", of::<AlertJson<'_>>(schemas)),
        ("lag --watch, replicas --watch", "notice", of::<watch::view::NoticeJson<'_>>(schemas)),
        ("replicas", "partition", of::<replicas::json::LogJson<'_>>(schemas)),
        ("diff, trail", "finding", of::<FindingJson<'_>>(schemas)),
        ("diff", "summary", of::<diff::json::SummaryJson<'_>>(schemas)),
        ("audit", "window", of::<audit::json::WindowJson<'_>>(schemas)),
        ("audit, trail", "finding", of::<AuditFinding<'_>>(schemas)),
        ("audit", "summary", of::<audit::json::SummaryJson<'_>>(schemas)),
        ("audit init", "receipts_topic", of::<audit::init::InitJson<'_>>(schemas)),
        ("reconcile", "finding", of::<reconcile::json::FindingJson<'_>>(schemas)),
        ("reconcile", "summary", of::<reconcile::json::SummaryJson<'_>>(schemas)),
        ("recovery plan", "plan", of::<PlanJson>(schemas)),
        ("recovery status, and each action on a run", "status", of::<StatusJson>(schemas)),
        ("recovery replay", "preflight", of::<PreflightJson>(schemas)),
        ("recovery ingest", "ingest", of::<IngestTotalsJson>(schemas)),
        ("recovery ingest", "rejection", of::<RejectedLineJson>(schemas)),
        ("recovery verdict", "verdict", of::<VerdictReport>(schemas)),
        ("recovery mismatches", "mismatch", of::<MismatchJson>(schemas)),
        ("verify, recovery verify", "verification", of::<VerificationJson<'_>>(schemas)),
        ("recovery purge", "purge", of::<PurgeJson<'_>>(schemas)),
        ("recovery drill", "drill_plan", of::<drill_view::DrillPlan<'_>>(schemas)),
        ("recovery drill", "drill_view", of::<drill_view::ViewJson<'_>>(schemas)),
        ("recovery drill", "drill", of::<drill_view::DrillJson<'_>>(schemas)),
        ("trail", "event", of::<EventJson<'_>>(schemas)),
        ("doctor", "broker", of::<doctor::view::BrokerJson<'_>>(schemas)),
        ("doctor", "feature", of::<doctor::view::FeatureJson<'_>>(schemas)),
        ("notify test", "delivery", of::<notify::command::DeliveryJson<'_>>(schemas)),
        ("store", "store_copy", of::<store::command::CopiedJson<'_>>(schemas)),
        ("config check", "config", of::<CheckJson<'_>>(schemas)),
    ];
    let one = |(commands, word, object): (&str, &str, Schema)| json!({ "description": commands, "properties": { "type": { "const": word } }, "$ref": object.get("$ref") });
    json!({ "$schema": schemas.settings().meta_schema, "anyOf": objects.map(one), "$defs": schemas.take_definitions(true) })
}
