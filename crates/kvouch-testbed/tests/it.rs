//! The testbed's own promises: what it writes can be read back, and nothing outlives its owner.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use kvouch_testbed::{Acl, Cluster, Produce, Record, Scratch, Signal, Topic, wait_until};

#[test]
fn records_survive_a_restart_and_nothing_survives_the_cluster() -> Result<()> {
    let cluster = Cluster::builder().start()?;
    let kafka = cluster.driver();
    let headers = vec![("hop".to_owned(), "a".to_owned()), ("hop".to_owned(), "b".to_owned())];
    let record = Record { key: Some("k".into()), value: None, headers: headers.clone(), timestamp_ms: Some(1_000) };
    kafka.create_topic(Topic::new("kept", 1).config("retention.ms", "-1"))?;
    kafka.produce(Produce::to("kept").records(vec![record]).acks("1"))?;

    cluster.node(1).stop()?;
    cluster.node(1).restart()?;
    let stored = kafka.read("kept", 0)?;
    assert_eq!(stored.len(), 1);
    assert_eq!((stored[0].timestamp_ms, &stored[0].value, &stored[0].headers), (1_000, &None, &headers));

    let (address, dir) = (cluster.node(1).address(), cluster.scratch().path().to_owned());
    // The port may be another test's as soon as it is given up, so the broker is checked before that.
    cluster.node(1).kill();
    assert!(TcpStream::connect(address).is_err());
    drop(cluster);
    assert!(!dir.exists());
    Ok(())
}

#[test]
fn a_secured_listener_shows_a_user_only_what_an_acl_allows() -> Result<()> {
    let login = "org.apache.kafka.common.security.plain.PlainLoginModule required";
    let cluster = Cluster::builder()
        .version(kvouch_testbed::jars::DEFAULT_KAFKA)
        .listener("EXT", "SASL_PLAINTEXT")
        .property("listener.name.ext.sasl.enabled.mechanisms", "PLAIN")
        .property("listener.name.ext.plain.sasl.jaas.config", &format!("{login} user_watcher=\"pw\";"))
        .property("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .property("super.users", "User:ANONYMOUS")
        .start()?;
    let kafka = cluster.driver();
    kafka.create_topics(&[Topic::new("shown", 1), Topic::new("hidden", 1)])?;
    kafka.allow(Acl { principal: "User:watcher", operation: "DESCRIBE", resource: "TOPIC", name: "shown" })?;

    let config = cluster.scratch().path().join("client.properties").display().to_string();
    let jaas = format!("{login} username=\"watcher\" password=\"pw\";");
    std::fs::write(
        &config,
        format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config={jaas}"),
    )?;
    let address = cluster.node(1).listener("EXT")?.to_string();
    let args = ["--bootstrap-server", &address, "--command-config", &config, "--list"];
    assert_eq!(cluster.tool("org.apache.kafka.tools.TopicCommand", &args)?.trim(), "shown");
    Ok(())
}

/// Runs itself again as the owner to be killed.
#[test]
fn a_killed_owner_leaves_no_process_and_no_folder() -> Result<()> {
    const AS_OWNER: &str = "KVOUCH_TESTBED_AS_OWNER";
    let scratch = Scratch::new()?;
    if std::env::var_os(AS_OWNER).is_some() {
        let mut child = scratch.spawn(Command::new("sleep").arg("600"))?;
        println!("\nowns {}", scratch.path().display());
        child.wait()?;
        anyhow::bail!("the owner was not killed");
    }

    let mut owner = scratch.spawn(
        Command::new(std::env::current_exe()?)
            .args(["--exact", "a_killed_owner_leaves_no_process_and_no_folder", "--nocapture"])
            .env(AS_OWNER, "1")
            .stdout(Stdio::piped()),
    )?;
    let mut lines = BufReader::new(owner.take_stdout()?).lines().map_while(Result::ok);
    let dir = lines.find_map(|line| line.strip_prefix("owns ").map(PathBuf::from)).context("the owner said nothing")?;
    assert!(dir.exists());

    owner.signal(Signal::KILL)?;
    // The child shares the owner's stdout, which therefore ends only when both are dead.
    let drained = std::thread::spawn(move || lines.count());
    wait_until("the child is dead", || Ok(drained.is_finished()))?;
    wait_until("the folder is gone", || Ok(!dir.exists()))
}
