//! When a record will be reached by a member that divides its time among several partitions.

#[derive(Debug, Clone, Copy)]
pub(super) struct PartitionLoad {
    pub waiting: f64,
    pub arriving_per_second: f64,
}

/// Models a member that serves all its partitions at the same rate. When one runs empty, its share goes to the others,
/// less what it takes to keep up with that partition's new records.
#[derive(Debug, Clone)]
pub(super) struct FairShare {
    /// For each partition that runs empty: the offsets done in each of the others, the seconds that have passed, and
    /// the others' rate from then on.
    bends: Vec<(f64, f64, f64)>,
    first_rate: f64,
}

impl FairShare {
    pub fn alone(per_second: f64) -> Self {
        Self { bends: Vec::new(), first_rate: per_second }
    }

    pub fn new(per_second: f64, loads: &mut [PartitionLoad]) -> Self {
        let mut sharing = Self::alone(per_second / loads.len().max(1) as f64);
        let empties_in =
            |load: &PartitionLoad| load.waiting / (sharing.first_rate - load.arriving_per_second).max(1e-9);
        loads.sort_unstable_by(|a, b| empties_in(a).total_cmp(&empties_in(b)));
        let (mut depth, mut seconds, mut spare, mut active) = (0.0, 0.0, per_second, loads.len());
        for load in loads {
            let rate = spare / active as f64;
            if active == 1 || load.arriving_per_second >= rate {
                continue;
            }
            let left = (load.waiting + load.arriving_per_second * seconds - depth).max(0.0);
            let takes = left / (rate - load.arriving_per_second);
            (depth, seconds) = (depth + rate * takes, seconds + takes);
            (spare, active) = (spare - load.arriving_per_second, active - 1);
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
    fn simulate(per_second: f64, loads: &[PartitionLoad], slice: f64) -> f64 {
        let mut left: Vec<f64> = loads.iter().map(|load| load.waiting).collect();
        let (mut done, mut seconds) = (0.0, 0.0);
        while done < loads[0].waiting {
            let mut order: Vec<usize> = (0..left.len()).collect();
            left.iter_mut().zip(loads).for_each(|(left, load)| *left += load.arriving_per_second * slice);
            order.sort_by(|a, b| left[*a].total_cmp(&left[*b]));
            let mut budget = per_second * slice;
            for (served, index) in order.into_iter().enumerate() {
                let taken = left[index].min(budget / (loads.len() - served) as f64);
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
        fn the_forecast_agrees_with_a_simulation_in_small_steps_of_time(
            drawn in prop::collection::vec((100.0..10_000.0, 0.0..15.0), 1..6),
        ) {
            let loads: Vec<_> = drawn.iter().map(|&(waiting, arriving_per_second)| PartitionLoad { waiting, arriving_per_second }).collect();
            let forecast = FairShare::new(100.0, &mut loads.clone()).seconds_to(loads[0].waiting);
            let simulated = simulate(100.0, &loads, forecast / 400.0);
            prop_assert!((forecast / simulated - 1.0).abs() < 0.05, "{forecast} against {simulated}");
        }
    }
}
