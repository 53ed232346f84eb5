//! The JSON objects that a server stores or sends. The command line and the API show the same ones.
//!
//! They stand apart from the rules' types, so that a refactoring can't change them.

mod alert;
mod audit_finding;
mod diff_finding;
mod event;
mod gap;
mod lag;
mod page_link;
mod values;

pub(crate) use self::alert::stored_alert;
pub use self::alert::{AlertJson, RangeJson, UNNAMED_CLUSTER};
pub use self::audit_finding::AuditFinding;
pub use self::diff_finding::{FindingJson, target_topic};
pub use self::event::EventJson;
pub use self::gap::{GapJson, not_covered};
pub use self::lag::LagJson;
pub(crate) use self::page_link::{overview_link, page_link};
pub use self::values::rounded;
pub(crate) use self::values::{to_text, trail_entry};
