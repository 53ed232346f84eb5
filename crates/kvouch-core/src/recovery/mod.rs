//! Proves that a recovery has worked: a frozen cohort, an outcome for each record, and checks of the state that it left.
//!
//! The contract, the decision, the dry run, the status and the evidence are published formats, and these types define them.

mod account;
mod contract;
mod decision;
pub mod drill;
mod dry_run;
mod evidence;
mod findings;
mod history;
mod lines;
pub mod reconcile;
mod records;
pub mod replay;
mod run;
mod sign_off;
mod verdict;
mod watch;

pub use self::account::{Account, Accountant, Class, Entry, Figures, Outcomes, Progress, SeveralGroups, TypeFigures};
pub use self::contract::{Contract, ContractFile, Destination, Replay, Source, SourceRange, Stamping};
pub use self::decision::{Decision, Outcome, clean};
pub use self::dry_run::{Candidate, DryRun, Filter, LeftOut, Loss, Tally};
pub use self::evidence::{Evidence, Findings};
pub use self::findings::{Gathered, Wanted, gather};
pub use self::history::{History, Standing};
pub use self::lines::{Parsed, Rejected, parse_lines};
pub use self::records::{Cohort, Records};
pub use self::run::{Act, Exception, Frozen, Run, State, Status};
pub use self::sign_off::Signatories;
pub use self::verdict::{BUILT_IN, CheckReport, CheckResult, Condition, Mismatch, Ruling, VerdictReport};
pub use self::watch::{Gauges, Labels, RunAlerts, Watched, gauges};
