//! Audits a topic for months, a round at a time. The state grows with what is wrong or waiting, not with time.
//!
//! The producers together, and each group, are a client with its own position in the log, so that a group that lags
//! holds up no other. Clients at the same position share a read. A round goes through these steps:
//!
//! 1. The engine adds new receipts to the [`Inbox`].
//! 2. [`AuditState::plan`] hands them to their clients, and returns an [`AuditRound`], which says what to read.
//! 3. The engine reads the log into the round's [`RunBuilders`].
//! 4. [`AuditState::settle`] applies the rules, and returns the findings, the alerts and the windows to store.
//!
//! A claim is judged once, when its offsets have been read, and is then only a figure in its time window. Offset runs
//! that no claim covers are kept and judged again in each round, which is how a late receipt corrects a finding.

mod client_state;
mod inbox;
mod log_progress;
mod overview;
mod partition_state;
mod planning;
mod round;
mod round_result;
mod settings;
mod settling;
mod state;
mod windows;

pub use self::inbox::Inbox;
pub use self::overview::{ClientSummary, Overview, WindowReport};
pub use self::round::{AuditRound, Groups, RunBuilders};
pub use self::round_result::AuditUpdate;
pub use self::settings::AuditRules;
pub use self::state::AuditState;
pub use self::windows::{AuditTally, WindowChanges, WindowRow};
