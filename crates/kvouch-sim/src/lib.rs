//! Runs the server's real jobs, supervisor, SQLite store and outbox in virtual time.
//!
//! A seed gives an estate of topics and groups, and a scenario of faults that ends in a quiet period. An oracle that
//! shares no code with the rules then checks each [`Property`]. Every fault is a function of the seed and the time, so
//! two runs of a seed differ at most in the order of what happens within one millisecond.

mod coverage;
mod disk;
mod estate;
mod failure;
mod observer;
mod oracle;
mod receivers;
mod scenario;
mod server;
mod time;

pub use self::coverage::Exercised;
pub use self::failure::{Failure, Property};
pub use self::server::{Options, simulate};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_seeds_keep_every_property() {
        for seed in [1001, 1002, 1003] {
            simulate(seed, &Options::default()).unwrap_or_else(|failure| panic!("{failure}"));
        }
    }
}
