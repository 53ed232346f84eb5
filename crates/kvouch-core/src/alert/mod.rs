//! Alerts: what they are called, and when they go pending, fire and resolve.

mod kind;
mod lifecycle;
mod message;
mod source;

pub use kind::{AlertKind, AlertState, Resolution, Severity, words};
pub use lifecycle::{Alerts, EVENT_HOLD_SECONDS, EVENT_QUIET_SECONDS, Gate, Signal};
pub use message::{Alert, AlertDetails, Subject};
pub use source::AlertSource;
