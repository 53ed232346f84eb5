//! A made-up recording that tempts a monitor to keep ever more history: each group stalls daily, and never catches up.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;

pub const GROUPS: i64 = 10;
pub const PARTITIONS_A_GROUP: i64 = 50;

const START: i64 = 1_772_409_600;
const DAY: i64 = 86_400;
const SECONDS_A_SAMPLE: i64 = 300;
const STALL: std::ops::Range<i64> = DAY / 2..DAY / 2 + 1800;

/// Each group has a topic of its own, and works at four fifths of the rate at which that is written.
pub fn write(out: &mut impl Write, days: i64) -> Result<()> {
    // Ten records a second, but unevenly, so that the history can't be kept as one straight line.
    let written_by = |second: i64| 10 * second + second * second % 997;
    let mut done_until = 0;
    for second in (1..=days * DAY / SECONDS_A_SAMPLE).map(|sample| sample * SECONDS_A_SAMPLE) {
        if !STALL.contains(&(second % DAY)) {
            done_until += SECONDS_A_SAMPLE * 4 / 5;
        }
        let (at, head_at) = (Timestamp::from_second(START + second)?, Timestamp::from_second(START + done_until)?);
        let (commit, end) = (written_by(done_until), written_by(second));
        let offsets = format!(
            r#""committed":{commit},"log_start":0,"last_stable":{end},"high_watermark":{end},"oldest_unread_at":"{head_at}""#
        );
        for group in 0..GROUPS {
            write!(out, r#"{{"at":"{at}","group_id":"group-{group}","state":"Stable","partitions":["#)?;
            for partition in 0..PARTITIONS_A_GROUP {
                let (comma, member) = (if partition == 0 { "" } else { "," }, partition / 5);
                write!(
                    out,
                    r#"{comma}{{"topic":"t-{group}","partition":{partition},"member":"m-{member}",{offsets}}}"#
                )?;
            }
            writeln!(out, "]}}")?;
        }
    }
    Ok(())
}
