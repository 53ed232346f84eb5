//! A rehearsal of a recovery: what its stand-in consumer is to do, and what each view must then say.

mod agreement;
mod script;

pub use self::agreement::{Comparison, Observed, View, all_agree};
pub use self::script::{CHECK, DEADLINE, Event, Handling, LATER_SECONDS, RECORDS, Scenario};
