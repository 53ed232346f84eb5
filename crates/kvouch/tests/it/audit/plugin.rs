//! The librdkafka plug-in: in kcat, in the confluent-kafka wheel, and under the bare C API.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use kvouch_testbed::{Scratch, api, capped_command, plugin, python, wait_for, wait_until};

use super::every_client;
use super::pipeline::Pipeline;
use super::script::Client::Plugin;
use super::script::{self, Script, stdout_of};
use crate::harness::{HOLDS, VIOLATION};
use crate::limits::rigging::{Gate, proxy};

fn settings(pipeline: &Pipeline<'_>) -> Result<[String; 2]> {
    let path = format!("plugin.library.paths={}", plugin::library()?.display());
    Ok([path, format!("kvouch.receipts.topic={}", pipeline.receipts)])
}

fn kcat(pipeline: &Pipeline<'_>) -> Result<Command> {
    let mut kcat = script::kcat(pipeline)?;
    kcat.args(settings(pipeline)?.iter().flat_map(|setting| ["-X", setting]));
    Ok(kcat)
}

/// Returns the offsets that it printed.
fn kcat_reads(pipeline: &Pipeline<'_>, count: usize) -> Result<Vec<i64>> {
    let mut kcat = kcat(pipeline)?;
    kcat.args(["-X", "auto.offset.reset=earliest", "-f", "%o\n", "-c", &count.to_string()]);
    let printed = String::from_utf8(stdout_of(kcat.args(["-G", pipeline.name, pipeline.name]))?)?;
    Ok(printed.lines().map(str::parse).collect::<Result<_, _>>()?)
}

#[test]
fn kcat_is_audited_as_a_producer_and_a_consumer() -> Result<()> {
    let (pipeline, scratch) = (Pipeline::new("plugin-kcat")?, Scratch::new()?);
    let lines = scratch.path().join("lines");
    fs::write(&lines, (0..20).map(|index| format!("key-{index}:secret-{index}\n")).collect::<String>())?;
    let write = || stdout_of(kcat(&pipeline)?.args(["-P", "-K:", "-t", pipeline.name]).stdin(File::open(&lines)?));
    write()?;
    assert_eq!([kcat_reads(&pipeline, 8)?, kcat_reads(&pipeline, 12)?].concat(), Vec::from_iter(0..20));
    let audit = pipeline.audit("--deny redelivered")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(20); 3]);
    assert_eq!(audit.summary["content_checked"], true);

    write()?;
    pipeline.kafka.commit(pipeline.name, pipeline.name, &[(0, 27)])?;
    assert_eq!(kcat_reads(&pipeline, 13)?, Vec::from_iter(27..40));
    pipeline.audit("")?.expect(VIOLATION, &["skipped 0:20-26 commit_moved"]);
    Ok(())
}

#[test]
fn a_consumer_without_a_group_sends_nothing() -> Result<()> {
    let pipeline = Pipeline::new("plugin-groupless")?;
    pipeline.kafka.produce(pipeline.records(3))?;
    let printed = stdout_of(kcat(&pipeline)?.args(["-C", "-e", "-f", "%o", "-t", pipeline.name]))?;
    assert_eq!((printed.as_slice(), pipeline.receipts_written()?), (&b"012"[..], 0));
    Ok(())
}

#[test]
fn a_bad_setting_of_the_receipts_producer_leaves_the_application_working() -> Result<()> {
    let (pipeline, scratch) = (Pipeline::new("plugin-misconfigured")?, Scratch::new()?);
    let value = scratch.path().join("value");
    fs::write(&value, "secret")?;
    let mut kcat = kcat(&pipeline)?;
    let output = scratch.output(kcat.args(["-X", "kvouch.receipts.akcs=1", "-P", "-t", pipeline.name]).arg(value))?;
    assert!(output.status.success() && String::from_utf8(output.stderr)?.contains(r#"property: "akcs""#));
    assert_eq!((pipeline.kafka.offsets(pipeline.name)?[0].high_watermark, pipeline.receipts_written()?), (1, 0));
    Ok(())
}

#[test]
fn copies_of_a_configuration_work_without_delivery_reports_and_after_a_fork() -> Result<()> {
    let pipeline = Pipeline::new("plugin-bare")?;
    let mut script = python::script("bare_producer.py")?;
    script.args([pipeline.name, &format!("bootstrap.servers={}", pipeline.bootstrap)]);
    // Setting the path twice must not report each record twice.
    stdout_of(script.args(settings(&pipeline)?).args(settings(&pipeline)?))?;
    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(10), Some(10), None]);
    assert_eq!(audit.summary["clients"].as_array().map(Vec::len), Some(2));
    Ok(())
}

#[test]
fn the_wheel_reads_what_java_wrote() -> Result<()> {
    every_client::reads_what_java_wrote("plugin-reads", Plugin)
}

#[test]
fn the_wheel_writes_what_java_reads() -> Result<()> {
    every_client::writes_what_java_reads("plugin-writes", Plugin)
}

#[test]
fn receipts_are_sent_under_the_applications_login() -> Result<()> {
    every_client::sends_receipts_under_its_login("plugin-sasl", Plugin)
}

#[test]
fn an_application_with_an_oauth_callback_works_and_its_receipts_need_a_login_of_their_own() -> Result<()> {
    let pipeline = script::secured("plugin-oauth")?;
    let producer = Script::producer(&pipeline, Plugin, "alice").logging_in_with("OAUTHBEARER")?;
    assert_eq!((producer.run("send 4, close")?.len(), pipeline.receipts_written()?), (4, 0));
    let login = [("mechanism", "PLAIN"), ("username", "alice"), ("password", "pw")];
    let producer =
        login.iter().fold(producer, |one, (name, value)| one.with(&format!("kvouch.receipts.sasl.{name}"), *value));
    producer.run("send 5, close")?;
    assert_eq!(pipeline.audit("")?.totals(), [Some(5), Some(9), None]);
    Ok(())
}

#[test]
fn an_application_goes_on_without_the_receipts_topic_and_tells_of_it_later() -> Result<()> {
    every_client::goes_on_without_the_receipts_topic_and_tells_of_it_later("plugin-outage", Plugin)
}

#[test]
fn offsets_that_librdkafka_makes_up_are_not_reported() -> Result<()> {
    every_client::makes_up_no_offsets_without_acks("plugin-unacked", Plugin)
}

#[test]
fn receipts_beyond_2_mib_on_their_way_are_dropped_and_counted_while_kcat_reads_on() -> Result<()> {
    let (pipeline, scratch, proxy) = (Pipeline::new("plugin-held-up")?, Scratch::new()?, proxy()?);
    // Each is in a window of its own, so that together they take over 3 MiB of receipts.
    let began = SystemTime::now() - Duration::from_secs(600);
    pipeline.kafka.produce(pipeline.records(60_000).size(1).timestamps(began, Duration::from_millis(1)))?;
    let gate = Gate::before(&proxy, api::PRODUCE, |_| true);
    let settings = format!(
        "client.id=held-up auto.offset.reset=earliest kvouch.window.ms=1 kvouch.interval.ms=250 \
         kvouch.receipts.message.timeout.ms=0 kvouch.receipts.bootstrap.servers={}",
        proxy.address()
    );
    let mut capped = capped_command(256, "kcat");
    capped.envs(std::env::var_os("PATH").map(|path| ("PATH", path))).args(kcat(&pipeline)?.get_args());
    capped.args(settings.split(' ').flat_map(|setting| ["-X", setting]));
    capped.args(["-u", "-f", "%o\n", "-G", pipeline.name, pipeline.name]);
    let [printed, log] = ["printed", "log"].map(|name| scratch.path().join(name));
    let _kcat = scratch.spawn(capped.stdout(File::create(&printed)?).stderr(File::create(&log)?))?;

    wait_until("it has read all", || Ok(fs::read_to_string(&printed)?.ends_with("\n59999\n")))?;
    wait_until("it is warned", || Ok(fs::read_to_string(&log)?.contains("counting them: Local: Queue full")))?;
    gate.open();
    let receipts = wait_for("a receipt tells of those that were dropped", || {
        let receipts = script::receipts_of(&pipeline, "held-up")?;
        let has_told = receipts.iter().any(|one| one.dropped_receipts > 0);
        Ok(has_told.then(|| BTreeMap::from_iter(receipts.into_iter().map(|one| (one.sequence, one)))))
    })?;
    let kept: usize = receipts.values().filter(|one| one.dropped_receipts == 0).map(|one| one.to_bytes().len()).sum();
    assert!((3 << 19..=2 << 20).contains(&kept), "{kept} bytes");
    assert!((0..).zip(receipts.values()).all(|(arrived, one)| arrived + one.dropped_receipts == one.sequence));
    Ok(())
}

#[test]
fn sends_that_are_dropped_for_lack_of_a_flush_get_no_pass() -> Result<()> {
    let pipeline = Pipeline::new("plugin-unflushed")?;
    let program = "import confluent_kafka, sys\n\
        producer = confluent_kafka.Producer(dict(one.split('=', 1) for one in sys.argv[2:]))\n\
        producer.produce(sys.argv[1], b'sent'); producer.flush()\n\
        for _ in range(7): producer.produce(sys.argv[1], b'dropped')\n\
        del producer";
    let mut python = python::interpreter()?;
    python.args(["-c", program, pipeline.name, "linger.ms=60000"]).args(settings(&pipeline)?);
    stdout_of(python.arg(format!("bootstrap.servers={}", pipeline.bootstrap)))?;
    let audit = pipeline.audit("")?;
    assert!(
        audit.expect(crate::harness::INCONCLUSIVE, &[]).summary["not_covered"].to_string().contains("7 sends failed")
    );
    Ok(())
}
