//! Writes what a server would over some days, so that `cargo xtask bench serve` can see how the store grows.
//!
//! Usage: `grow FILE SERIES DAYS RETENTION_DAYS REPORT`, where `REPORT` is a real lag report. It prints the store's
//! size in bytes after each day.

use std::error::Error;
use std::time::Duration;

use kvouch_core::Timestamp;
use kvouch_store::{Batch, Duty, Point, Store, TrailEntry, TrailKind};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [path, series, days, retention, report] = &args[..] else {
        return Err("usage: grow FILE SERIES DAYS RETENTION_DAYS REPORT".into());
    };
    let (series, retention) = (series.parse::<i64>()?, Duration::from_secs(retention.parse::<u64>()? * 86_400));
    let store = Store::open(path).await?;
    let epoch = store.claim(&Duty::Sweep("main".into())).await?;
    let at = |minute: i64| Timestamp::from_millis(1_800_000_000_000 + minute * 60_000);
    for hour in 0..days.parse::<i64>()? * 24 {
        let point = |(minute, series): (i64, i64)| {
            let figure = Some(((minute * 7919 + series * 104_729) % 3_600_000) as f64 / 1000.0);
            Point {
                group_id: format!("group-{series:05}").into(),
                topic: format!("topic-{:04}", series / 5).into(),
                at: at(minute),
                width: Duration::from_secs(60),
                verdict: 0,
                lag: figure.map(|figure| (figure * 1000.0) as u64),
                oldest_unread_age_seconds: figure,
                drain_eta_seconds: figure,
                remaining_budget_seconds: figure,
                consumed_per_second: figure,
                produced_per_second: figure,
            }
        };
        let minutes = hour * 60..(hour + 1) * 60;
        let points: Vec<Point> =
            minutes.flat_map(|minute| (0..series).map(move |series| (minute, series))).map(point).collect();
        let entry = |(number, point): (u128, &Point)| TrailEntry {
            id: format!(
                "{:032x}",
                (number + hour as u128 * series as u128).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
            ),
            at: point.at,
            kind: TrailKind::Lag,
            group_id: Some(point.group_id.to_string()),
            topic: Some(point.topic.to_string()),
            json: report.clone(),
        };
        let trail = (0..).zip(&points[..series as usize]).map(entry).collect();
        store.commit("main", epoch, Batch { points, trail, ..Batch::default() }).await?;
        store.tidy(at((hour + 1) * 60), retention).await?;
        if hour % 24 == 23 {
            println!(
                "{}",
                [path.clone(), format!("{path}-wal")]
                    .iter()
                    .flat_map(std::fs::metadata)
                    .map(|file| file.len())
                    .sum::<u64>()
            );
        }
    }
    Ok(())
}
