//! Allows for records that are stuck above the high watermark. A group may have no lag and still miss their deadline.

use serde::{Deserialize, Serialize};

use super::judgement::{Doubt, Judgement, Risk, TopicContext};
use super::{Cause, Eta, PartitionSample, Status};
use crate::alert::Severity;
use crate::{Offset, Timestamp};

/// The offset at which the high watermark is stuck, since when, and whether the last sample showed no hidden records.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct FrozenWatermark(Option<Box<(Offset, Timestamp, bool)>>);

impl FrozenWatermark {
    /// Updates the state from `sample`, and worsens `judgement` if records are hidden.
    pub fn apply(&mut self, context: &TopicContext<'_>, sample: &PartitionSample, judgement: &mut Judgement) {
        let Some(watermark) = sample.high_watermark else { return };
        let before = self.0.as_deref().copied();
        if sample.hidden.is_none() {
            // One sample may have missed the log's end, so only a second one or a moved watermark ends the freeze.
            self.0.take_if(|frozen| frozen.0 != watermark || frozen.2);
            self.0.iter_mut().for_each(|frozen| frozen.2 = true);
            return;
        }
        let (now, policy) = (context.now, context.policy);
        let since = before.filter(|(stood_at, ..)| *stood_at == watermark).map_or(now, |(_, since, _)| since);
        self.0 = Some(Box::new((watermark, since, false)));
        // A watermark that moves only trails the log. The records are judged as they become visible.
        if before.is_some() && since == now {
            return;
        }
        let (hidden_for, budget) = (now.seconds_since(since), policy.due(since).map(|due| due.seconds_since(now)));
        let out_of_time = budget.is_some_and(|budget| budget <= policy.min_headroom.as_secs_f64());
        judgement.status = judgement.status.max(Status::Hidden);
        judgement.budget_seconds = judgement.budget_seconds.into_iter().chain(budget).reduce(f64::min);
        judgement.hidden_seconds = Some(hidden_for);
        judgement.drain_eta = Eta::Unknown;
        judgement.risk = match judgement.risk {
            risk @ Risk::Real { firm: true, .. } => risk,
            _ if out_of_time || hidden_for >= policy.stall_after_seconds() => {
                Risk::Real { cause: Cause::Hidden, firm: out_of_time || policy.stall_severity == Severity::Page }
            }
            risk @ Risk::Real { .. } => risk,
            Risk::Fine { .. } | Risk::Unknown(_) => Risk::Unknown(Doubt::Hidden),
        };
    }
}
