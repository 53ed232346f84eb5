//! The estates and checks that are switched off, because the rules about lag are known to fail them.
//!
//! `cargo xtask sim --with NAME` shows one fail. Once the rules are mended, delete its variant and the condition on it.

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum KnownGap {
    /// Check: "the deadline is in" gives the oldest record's time, as the field does, and not a newer record's
    DeadlineInSentence,
    /// Check: a sentence gives the field's time left also where no record was read, or a partition has no commit
    EstimatedDeadlineInSentence,
    /// Check: the same on a transactional topic, where the marker before the first waiting record is taken to be due
    MarkerDeadlineInSentence,
    /// Check: a group that never ends its rebalance is paged by its deadline
    EndlessRebalance,
    /// Check: a group does not read ok when a reset has just skipped records that were seen waiting
    SkipByReset,
    /// Check: the same, when a consumer finds an added partition late and starts at its end
    SkipOnAddedPartition,
    /// Check: where no record may be read, a group does not read ok while its own time left is negative, as after a
    /// rewind or a restart
    OverdueWithoutRecords,
    /// Estate: a batch job whose SLA sets no stall_after. Its first pauses page
    BatchJobWithoutStallAfter,
    /// Check: a group that has caught up has no time left to count down
    NothingDueWhenCaughtUp,
}
