//! When a record will be reached by a member that divides its time among several partitions.

#[derive(Debug, Clone, Copy)]
pub(super) struct Queue {
    pub waiting: f64,
    pub arriving_per_second: f64,
}

/// Models a member that serves all its partitions at the same rate. When one runs empty, its share goes to the others,
/// less what it takes to keep up with that partition's new records.
#[derive(Debug, Clone)]
pub(super) struct Sharing {
    /// For each partition that runs empty: the offsets done in each of the others, the seconds that have passed, and
    /// the others' rate from then on.
    bends: Vec<(f64, f64, f64)>,
    first_rate: f64,
}

impl Sharing {
    pub fn alone(per_second: f64) -> Self {
        Self { bends: Vec::new(), first_rate: per_second }
    }

    pub fn new(per_second: f64, queues: &mut [Queue]) -> Self {
        let mut sharing = Self::alone(per_second / queues.len().max(1) as f64);
        let empties_in = |queue: &Queue| queue.waiting / (sharing.first_rate - queue.arriving_per_second).max(1e-9);
        queues.sort_unstable_by(|a, b| empties_in(a).total_cmp(&empties_in(b)));
        let (mut depth, mut seconds, mut spare, mut active) = (0.0, 0.0, per_second, queues.len());
        for queue in queues {
            let rate = spare / active as f64;
            if active == 1 || queue.arriving_per_second >= rate {
                continue;
            }
            let left = (queue.waiting + queue.arriving_per_second * seconds - depth).max(0.0);
            let takes = left / (rate - queue.arriving_per_second);
            (depth, seconds) = (depth + rate * takes, seconds + takes);
            (spare, active) = (spare - queue.arriving_per_second, active - 1);
            sharing.bends.push((depth, seconds, spare / active as f64));
        }
        sharing
    }

    /// The seconds until the first `depth` waiting offsets of a partition are done.
    pub fn seconds_to(&self, depth: f64) -> f64 {
        let passed = self.bends.partition_point(|bend| bend.0 <= depth);
        let (from, seconds, rate) = passed.checked_sub(1).map_or((0.0, 0.0, self.first_rate), |last| self.bends[last]);
        seconds + (depth - from) / rate
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Serves the queues in small slices of time, until the first one's present backlog is done.
    fn simulate(per_second: f64, queues: &[Queue], slice: f64) -> f64 {
        let mut left: Vec<f64> = queues.iter().map(|queue| queue.waiting).collect();
        let (mut done, mut seconds) = (0.0, 0.0);
        while done < queues[0].waiting {
            let mut order: Vec<usize> = (0..left.len()).collect();
            left.iter_mut().zip(queues).for_each(|(left, queue)| *left += queue.arriving_per_second * slice);
            order.sort_by(|a, b| left[*a].total_cmp(&left[*b]));
            let mut budget = per_second * slice;
            for (served, index) in order.into_iter().enumerate() {
                let taken = left[index].min(budget / (queues.len() - served) as f64);
                (left[index], budget) = (left[index] - taken, budget - taken);
                done += if index == 0 { taken } else { 0.0 };
            }
            seconds += slice;
        }
        seconds
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn it_agrees_with_serving_the_queues_one_moment_at_a_time(
            drawn in prop::collection::vec((100.0..10_000.0, 0.0..15.0), 1..6),
        ) {
            let queues: Vec<_> = drawn.iter().map(|&(waiting, arriving_per_second)| Queue { waiting, arriving_per_second }).collect();
            let forecast = Sharing::new(100.0, &mut queues.clone()).seconds_to(queues[0].waiting);
            let simulated = simulate(100.0, &queues, forecast / 400.0);
            prop_assert!((forecast / simulated - 1.0).abs() < 0.05, "{forecast} against {simulated}");
        }
    }
}
