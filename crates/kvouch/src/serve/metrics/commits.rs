//! What the other exporters' series have in common.

use kvouch_core::lag::{PartitionReport, Status};

pub type Figure = fn(&PartitionReport) -> Option<f64>;

/// As opposed to a commit that could not be read.
pub fn has_no_commit(report: &PartitionReport) -> bool {
    report.committed.is_none() && report.status != Status::Unknown
}
