//! Comparing programs fairly on a noisy machine: they take turns, and each is judged by its median.

use anyhow::{Context, Result};

use super::measure::Cost;

/// Untimed rounds, in which the broker's JIT compiles the paths that the contenders use.
const WARM_UP_ROUNDS: u32 = 3;

pub struct Contender<'a> {
    name: String,
    /// Does the work once, and fails if the answer is incomplete.
    attempt: Box<dyn FnMut() -> Result<Cost> + 'a>,
}

impl<'a> Contender<'a> {
    pub fn new(name: &str, attempt: impl FnMut() -> Result<Cost> + 'a) -> Self {
        Self { name: name.to_owned(), attempt: Box::new(attempt) }
    }
}

pub struct Standing {
    pub name: String,
    /// The median times, and the highest peak of memory.
    pub cost: Cost,
    fastest: f64,
    slowest: f64,
}

/// Returns the standings in the order of the contenders.
pub fn run(contenders: Vec<Contender<'_>>, runs: u32) -> Result<Vec<Standing>> {
    run_after(WARM_UP_ROUNDS, contenders, runs)
}

pub fn run_after(warm_up_rounds: u32, mut contenders: Vec<Contender<'_>>, runs: u32) -> Result<Vec<Standing>> {
    let mut costs = vec![Vec::new(); contenders.len()];
    for round in 1..=warm_up_rounds + runs {
        eprintln!("Round {round} of {}", warm_up_rounds + runs);
        for (contender, costs) in contenders.iter_mut().zip(&mut costs) {
            let cost = (contender.attempt)().with_context(|| contender.name.clone())?;
            if round > warm_up_rounds {
                costs.push(cost);
            }
        }
    }
    contenders.into_iter().zip(costs).map(|(contender, costs)| standing(contender.name, &costs)).collect()
}

fn standing(name: String, costs: &[Cost]) -> Result<Standing> {
    let times = || costs.iter().map(|cost| cost.seconds);
    Ok(Standing {
        name,
        cost: Cost {
            seconds: median(times()).context("no run was timed")?,
            cpu_seconds: median(costs.iter().filter_map(|cost| cost.cpu_seconds)),
            peak_mib: costs.iter().filter_map(|cost| cost.peak_mib).reduce(f64::max),
        },
        fastest: times().fold(f64::INFINITY, f64::min),
        slowest: times().fold(0.0, f64::max),
    })
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let lower = values.get(values.len().checked_sub(1)? / 2)?;
    Some((lower + values[values.len() / 2]) / 2.0)
}

pub fn print(standings: &[Standing]) {
    println!("| | Median time | Fastest to slowest | CPU | Peak memory |\n|---|--:|--:|--:|--:|");
    for Standing { name, cost, fastest, slowest } in standings {
        let cpu = cost.cpu_seconds.map_or("-".to_owned(), |seconds| format!("{seconds:.3} s"));
        let peak = cost.peak_mib.map_or("-".to_owned(), |mib| format!("{mib:.1} MiB"));
        println!("| {name} | {:.3} s | {fastest:.3} to {slowest:.3} s | {cpu} | {peak} |", cost.seconds);
    }
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// Figures beside their targets. A figure is `None` where its peer is not installed.
#[derive(Default)]
pub struct Scorecard(Vec<String>);

impl Scorecard {
    pub fn add(&mut self, what: &str, figure: Option<f64>, unit: &str, target: Target) {
        let (bound, met) = match target {
            Target::AtLeast(least) => (format!("at least {least}"), figure.map(|figure| figure >= least)),
            Target::AtMost(most) => (format!("at most {most}"), figure.map(|figure| figure <= most)),
        };
        let decimals = if figure.is_some_and(|figure| figure > 0.0 && figure < 0.1) { 3 } else { 1 };
        let figure = figure.map_or("not measured".to_owned(), |figure| format!("{figure:.decimals$}{unit}"));
        let met = met.map_or("-", |met| if met { "yes" } else { "**no**" });
        self.0.push(format!("| {what} | {figure} | {bound}{unit} | {met} |"));
    }

    pub fn print(&self) {
        println!("| | Measured | Target | Met |\n|---|--:|--:|---|\n{}", self.0.join("\n"));
    }
}

#[cfg(test)]
mod tests {
    use super::median;

    #[test]
    fn the_median_is_the_middle_value_or_the_mean_of_the_two() {
        assert_eq!(median([9.0, 1.0, 2.0].into_iter()), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 4.0].into_iter()), Some(3.0));
        assert_eq!(median([].into_iter()), None);
    }
}
