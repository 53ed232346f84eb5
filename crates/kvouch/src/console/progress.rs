//! A progress bar for a scan or a replay, on a terminal only.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use kvouch_core::words;
use kvouch_engine::scan::Scanner;

const TEMPLATE: &str = "{prefix} {wide_bar} {percent:>3}% {msg}";

pub async fn with_progress<T>(title: &str, scanner: &Scanner, work: impl Future<Output = T>) -> T {
    let Some(style) = ProgressStyle::with_template(TEMPLATE).ok().filter(|_| std::io::stderr().is_terminal()) else {
        return work.await;
    };
    let bar = ProgressBar::new(1).with_style(style).with_prefix(title.to_owned()).with_finish(ProgressFinish::AndClear);
    let (started, offsets_before, bytes_before) = (Instant::now(), scanner.meter.offsets(), scanner.meter.bytes());
    let (mut work, mut ticks) = (std::pin::pin!(work), tokio::time::interval(Duration::from_millis(100)));
    loop {
        tokio::select! {
            done = &mut work => return done,
            _ = ticks.tick() => {}
        }
        let (done, all) = (scanner.meter.offsets() - offsets_before, scanner.planned().saturating_sub(offsets_before));
        let seconds = started.elapsed().as_secs_f64();
        let (rate, bytes) = (done as f64 / seconds, (scanner.meter.bytes() - bytes_before) as f64 / seconds);
        bar.set_length(all.max(1));
        bar.set_position(done);
        bar.set_message(match done {
            0 => "starting".into(),
            _ if done >= all => "finishing".into(),
            _ => {
                let left = words::duration(((all - done) as f64 / rate).ceil());
                let volume = if bytes > 0.0 { format!(" {}/s,", HumanBytes(bytes as u64)) } else { String::new() };
                format!("{} records/s,{volume} {left} left", words::count(rate as u64))
            }
        });
    }
}
