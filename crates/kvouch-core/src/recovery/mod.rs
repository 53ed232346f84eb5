//! Proves that a recovery has worked: a frozen cohort, an outcome for each record, and checks of the state that it left.

mod account;
mod actor;
mod cohort_keys;
mod contract;
mod decision;
pub mod drill;
mod dry_run;
mod evidence;
mod evidence_format;
mod findings;
mod gaps;
mod history;
mod invalid_field;
mod lines;
mod records;
mod repeats;
pub mod replay;
mod run;
mod sign_off;
mod state_gaps;
mod verdict;
mod waiver;
mod watch;
mod whole_number;

pub use self::account::{Account, AccountBuilder, Entry, Progress, SeveralGroups, TypeFigures};
pub use self::actor::Actor;
pub use self::cohort_keys::{CohortKeys, KeySet, is_same_name, short_hash};
pub use self::contract::{
    BUILT_IN, Contract, ContractFile, Destination, OriginHeaders, Partitioning, Replay, Source, SourceRange, Stamping,
};
pub use self::decision::{Decision, Outcome, Traces, clean};
pub use self::dry_run::{Candidate, Filter};
pub use self::evidence_format::*;
pub use self::findings::{FindingsError, Gathered, Wanted, gather};
pub use self::history::{History, RecordState};
pub use self::invalid_field::InvalidField;
pub use self::lines::{Parsed, Rejected, parse_lines};
pub use self::records::{Cohort, Records};
pub use self::repeats::Repeats;
pub use self::run::{Run, Status};
pub use self::sign_off::{Approval, Signatories};
pub use self::verdict::RULES;
pub use self::waiver::{NotWaivable, WAIVABLE, waivable};
pub use self::watch::{Gauges, Labels, RunAlerts, Watched, gauges};
