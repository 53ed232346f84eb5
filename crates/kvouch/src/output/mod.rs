//! What users and their programs see. These types stand apart from the rules', so that a refactoring can't change them.

mod alert;
mod audit_json;
mod audit_view;
mod console;
mod csv;
mod diff_json;
mod diff_table;
mod diff_view;
mod doctor;
mod lag_json;
mod lag_table;
mod ledger_json;
mod progress;
mod recovery_report;
mod recovery_view;
mod replicas_json;
mod replicas_table;
mod sample;
mod service_json;
mod table;
mod view;

pub use alert::{AlertJson, show_alerts};
pub use audit_json::{AuditFinding, audit_verdict};
pub use audit_view::{StageFindings, show_audit};
pub use console::{Console, Format, Output, printable, warn};
pub use diff_json::{FindingJson, MirrorJson, copy_verdict};
pub use diff_view::{Compared, DiffView};
pub use doctor::show_checkup;
pub use lag_json::LagJson;
pub use ledger_json::{AuditJson, StoredWindowJson};
pub use progress::with_progress;
pub use recovery_report::html_report;
pub use recovery_view::{Intake, Typed, show_dry_run, show_runs, show_status, show_verdict, show_verification};
pub use replicas_json::LogJson;
pub use service_json::{ClusterJson, EventJson, PointJson, WORDING};
pub use view::View;
