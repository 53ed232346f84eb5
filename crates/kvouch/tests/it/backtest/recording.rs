//! `lag --record`: what it writes replays as it happened, and it harms no file.

use std::fs;

use anyhow::Result;
use serde_json::Value;

use crate::harness::{BAD_USAGE, Files, HOLDS, Scene, VIOLATION, backtest, run};

#[test]
fn a_backtest_of_a_recording_gives_the_alerts_that_the_watch_gave() -> Result<()> {
    const POLICY: &str = "--sla 1h --stall-after 3s";
    let (scene, files) = (Scene::backlog("replayed", 300, 40)?, Files::new()?);
    let recording = files.path("recording.jsonl");
    let watch = scene.watch(&format!("{POLICY} --record {}", recording.display()))?;
    watch.alert("backlog_at_risk", "firing")?;
    scene.commit(&[(0, 300)])?;
    watch.alert("backlog_at_risk", "resolved")?;
    scene.produce(50)?;
    watch.until("new records", |lag| lag.total_lag == Some(50))?;
    scene.kafka.delete_groups(&[scene.name.to_owned()])?;
    watch.alert("commits_vanished", "firing")?;
    let live = watch.all_alerts()?;

    let replay = run(&mut backtest(&recording, POLICY))?;
    assert_eq!(replay.objects()?, live);
    assert_eq!(replay.code, VIOLATION);
    Ok(())
}

#[test]
fn recording_carries_on_after_a_line_that_a_crash_cut_off() -> Result<()> {
    let (scene, files) = (Scene::backlog("recorded-again", 30, 10)?, Files::new()?);
    let recording = files.path("recording.jsonl");
    for committed in [10, 20, 30] {
        if committed == 30 {
            let whole = fs::read(&recording)?;
            fs::write(&recording, &whole[..whole.len() - 25])?;
        }
        scene.commit(&[(0, committed)])?;
        scene.lag(&format!("--record {}", recording.display()))?.only(HOLDS);
    }

    let lines = fs::read_to_string(&recording)?.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    assert_eq!(lines.iter().map(|line| &line["partitions"][0]["committed"]).collect::<Vec<_>>(), [10, 30]);
    let replay = run(&mut backtest(&recording, "--sla 1h"))?;
    assert_eq!((replay.code, replay.stderr.contains("warning")), (HOLDS, false));
    Ok(())
}

#[test]
fn a_file_that_is_not_a_recording_is_refused_and_left_as_it_was() -> Result<()> {
    let (scene, files) = (Scene::backlog("misdirected", 10, 10)?, Files::new()?);
    let report = scene.lag("")?.stdout;
    for contents in ["slas:\n  - within: 1h\n", "notes without a newline", "{\n  \"a\": 1\n}\n", "{\"a\": 1", &report] {
        let path = files.write("precious", contents)?;
        assert!(scene.lag(&format!("--record {}", path.display()))?.error(BAD_USAGE).contains("is not a recording"));
        assert_eq!(fs::read_to_string(path)?, contents);
    }
    Ok(())
}
