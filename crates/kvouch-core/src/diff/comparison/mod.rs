//! One comparison of a topic with its copy, from the survey through its rounds to the result.

mod outcome;
mod round;
mod state;

pub use self::round::NextStep;
pub use self::state::Comparison;
