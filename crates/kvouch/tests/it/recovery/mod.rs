//! `kvouch recovery`, on a real broker and real databases.

mod blind_checks;
mod cohort;
mod decisions;
mod drill;
mod emitters;
mod evidence;
pub mod incident;
mod outcomes;
mod proofs;
mod purge;
mod reconciliation;
mod replay;
mod served;
mod sign_off;
mod sla;
mod typed_values;

pub use self::replay::expect_mirror_in_preflight;
