//! Choosing topics, the three forms of output, and mistakes.

use anyhow::Result;
use kvouch_testbed::Topic;

use crate::harness::{BAD_USAGE, Copies, Files, HOLDS, Run, VIOLATION, diff, kvouch, run, shared};

fn plain(flags: &str) -> Result<Run> {
    run(kvouch().args(["diff", "-b", &shared().bootstrap()]).args(flags.split(' ')))
}

#[test]
fn a_glob_pairs_each_topic_with_its_copy_and_misses_none() -> Result<()> {
    let (whole, partial) = (Copies::new("globbed-1")?, Copies::new("globbed-2")?);
    whole.write(0..3)?;
    whole.copy(0..3)?;
    partial.write(0..3)?;
    partial.copy([0, 2])?;
    shared().driver().create_topic(Topic::new("globbed-3", 1))?;
    shared().driver().produce(whole.events("globbed-3", 0..4))?;
    let all = diff(shared().bootstrap(), "--topic *globbed-?")?;
    assert_eq!(all.expect(VIOLATION, &["missing source 0:1-1", "missing source 0:0-3 stalled"]).records(), [10, 5]);
    assert_eq!([&all.findings[0]["topic"], &all.findings[1]["topic"]], ["globbed-2", "globbed-3"]);
    diff(shared().bootstrap(), "--topic globbed-* --exclude-topic *2 --exclude-topic *3 --target-prefix A.")?
        .expect(HOLDS, &[]);
    Ok(())
}

#[test]
fn the_table_fits_a_screen_and_the_csv_has_every_finding_as_text() -> Result<()> {
    let copies = Copies::new("listed")?;
    copies.write(0..201)?;
    copies.copy((0..201).step_by(2))?;
    copies.cluster.driver().commit("=1+1,\"x\"", &copies.source, &[(0, 200)])?;
    copies.cluster.driver().commit("=1+1,\"x\"", &copies.target, &[(0, 101)])?;
    let table = plain("-t listed")?;
    assert!(table.stdout.lines().count() <= 24 && table.stdout.lines().all(|line| line.len() <= 100));
    assert!(table.stdout.contains("100 missing") && table.stdout.contains("90 more findings"));

    let csv = plain("-t listed -o csv -g =1+1,\"x\"")?;
    let lines: Vec<&str> = csv.stdout.lines().collect();
    assert_eq!((csv.code, lines.len()), (VIOLATION, 102));
    assert!(lines[0].starts_with("cluster,kind,side,topic,partition,from,to,count,"));
    assert!(lines[1].starts_with("default,missing,source,listed,0,1,1,1,"));
    assert!(lines[101].ends_with(r#","'=1+1,""x""",listed,A.listed"#));
    assert!(csv.stderr.contains("DIFFERENT"));
    Ok(())
}

#[test]
fn the_config_says_where_a_copy_is_and_how_it_is_judged() -> Result<()> {
    let (copies, files) = (Copies::new("configured")?, Files::new()?);
    shared().driver().create_topic(Topic::new("configured-elsewhere", 1))?;
    copies.write(0..3)?;
    shared().driver().produce(copies.events("configured-elsewhere", [0, 1, 1, 2]))?;
    let mirror = "{source: {topic: configured}, target: {topic: configured-elsewhere}, allow: duplicated}";
    let config = files.write("kvouch.yaml", format!("mirrors: [{mirror}]"))?;
    copies.diff(&format!("--config {}", config.display()))?.expect(HOLDS, &["duplicated target 0:2-2"]);

    let mistakes = [
        (format!("mirrors: [{mirror}, {mirror}]"), "same target"),
        (format!("mirrors: [{}]", mirror.replace("duplicated", "dupes")), "not a kind of finding"),
        (format!("mirrors: [{}]", mirror.replace("-elsewhere", "")), "its own copy"),
        (format!("mirrors: [{}]", mirror.replace("-elsewhere", "*")), "exact name"),
        (format!("mirrors: [{}]", mirror.replace("{topic", "{cluster: main, topic")), "no cluster `main`"),
        (format!("clusters: {{a: {{}}, b: {{}}}}\nmirrors: [{mirror}]"), "say which `cluster`"),
    ];
    for (text, cause) in mistakes {
        let refused = run(kvouch().args(["config", "check"]).arg(files.write("bad.yaml", text)?))?;
        assert!(refused.error(BAD_USAGE).contains(cause) && refused.stderr.contains("bad.yaml:"));
    }
    Ok(())
}

#[test]
fn a_mistake_in_the_flags_never_gives_the_verdict_equal() -> Result<()> {
    let copies = Copies::new("mistaken")?;
    let mistakes = [
        ("-t mistakn", "no topic mistakn"),
        ("-t mistakn*", "no topic mistakn*"),
        ("-t mistaken --target-topic nowhere", "the target has no topic nowhere"),
        ("-t mistaken --target-topic mistaken", "both mistaken"),
        ("-t mistaken --target-prefix B.", "no copy of mistaken"),
        ("-t mistak* --target-topic x", "--target-prefix"),
        ("-t mistaken --since 1h --until 2h", "is after"),
        ("-t mistaken --since 2026-01-01", "no time zone"),
        ("-t mistaken --allow missing --deny missing", "both"),
        ("-t mistaken --allow mising", "not a kind"),
    ];
    for (flags, cause) in mistakes {
        assert!(plain(flags)?.error(BAD_USAGE).contains(cause), "{flags}");
    }
    assert!(!copies.cluster.driver().topics()?.contains_key("nowhere"));
    assert!(run(kvouch().args(["lag", "-b", "localhost:1", "-o", "csv"]))?.error(BAD_USAGE).contains("CSV"));
    Ok(())
}
