package kvouch.recovery;

/** What an application did with a record of a recovery run. */
public enum Outcome {
  APPLIED,
  UPDATED,
  SKIPPED,
  DUPLICATE_SUPPRESSED,
  /** Not an answer yet: another decision must follow, unless the run's attempts are used up. */
  FAILED_RETRYABLE,
  /** Needs an owner. */
  FAILED_FINAL,
  /** Needs an owner. */
  QUARANTINED
}
