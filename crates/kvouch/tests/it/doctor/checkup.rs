//! `kvouch doctor`, and the choice of a cluster and its settings.

use std::fs;

use anyhow::Result;
use kvouch_testbed::{Cluster, Fault, Port, Scratch};
use serde_json::Value;

use crate::harness::{BAD_USAGE, COULD_NOT_RUN, HOLDS, Run, Scene, kvouch, lag, run, shared};

fn objects(run: &Run) -> Vec<Value> {
    run.stdout.lines().map(|line| serde_json::from_str(line).expect("JSON")).collect()
}

#[test]
fn doctor_tells_the_brokers_version_and_what_that_version_lacks() -> Result<()> {
    Scene::backlog("checked-up", 10, 5)?;
    let args = ["doctor", "-b", &shared().bootstrap(), "-g", "checked-up", "-t", "checked-up"];
    let json = run(kvouch().args(args).args(["-o", "json"]))?;
    assert_eq!(json.code, HOLDS);
    let objects = objects(&json);
    let release = &shared().version()[..3];
    assert_eq!(objects[0]["version"], if release >= "4.3" { "4.3 or later" } else { release });
    for feature in &objects[1..] {
        match feature["needs"][0].as_str().and_then(|needs| needs.strip_prefix("Kafka ")) {
            Some(needed) => assert!(release < &needed[..3] && feature["works"] == false, "{feature}"),
            None => assert_eq!(feature["works"], true, "{feature}"),
        }
    }
    assert!(run(kvouch().args(args))?.stdout.lines().all(|line| line.chars().count() <= 100));
    Ok(())
}

#[test]
fn an_advertised_listener_that_cannot_be_reached_is_recognised() -> Result<()> {
    // The listener itself answers, and advertises a proxy that does not.
    let cluster = Cluster::builder().proxied().start()?;
    let (listener, proxy) = (cluster.node(1).listener("PROXIED")?.to_string(), cluster.node(1).proxy()?);
    proxy.spoil_all(Fault::Silence);
    for command in ["doctor", "lag"] {
        let run = run(kvouch().args([command, "-b", &listener, "--timeout", "5s"]))?;
        assert_eq!(run.code, COULD_NOT_RUN);
        assert!(run.stderr.contains("advertised.listeners") && run.stderr.contains(&proxy.address().to_string()));
    }
    Ok(())
}

#[test]
fn a_config_holds_several_clusters_each_with_its_own_properties() -> Result<()> {
    Scene::backlog("two-clusters", 10, 5)?;
    let (scratch, closed) = (Scratch::new()?, Port::reserve()?);
    let config = scratch.path().join("kvouch.yaml");
    let clusters = format!(
        "clusters:\n  up: {{properties_file: up.properties}}\n  down: {{bootstrap_servers: \"{}\"}}\n",
        closed.address()
    );
    fs::write(&config, clusters)?;
    fs::write(scratch.path().join("up.properties"), "group.id=app\r\nacks=all\r\nbootstrap.servers=${env:BROKER}\r\n")?;
    let look = |flags: &[&str]| {
        run(kvouch()
            .env("BROKER", shared().bootstrap())
            .args(["lag", "-o", "json", "-g", "two-clusters", "--config"])
            .arg(&config)
            .args(flags))
    };

    let up = objects(&look(&["--cluster", "up"])?);
    assert_eq!((up[0]["cluster"].as_str(), up[0]["total_lag"].as_u64()), (Some("up"), Some(5)));
    assert!(look(&["--cluster", "down"])?.error(COULD_NOT_RUN).contains(&closed.address().to_string()));
    assert!(look(&[])?.error(BAD_USAGE).contains("down and up"));
    Ok(())
}

#[test]
fn a_security_setting_is_never_ignored_nor_its_value_shown() -> Result<()> {
    let closed = Port::reserve()?;
    let cases = [
        ("-X sasl.password=hunter2", "sasl.password: security.protocol is not set"),
        ("-X security.protocol=hunter2", "write PLAINTEXT, SSL"),
        ("-X security.protocol=SSL -X ssl.keystore.pasword=hunter2", "write ssl.keystore.password"),
        ("-X security.protocol=SSL -X ssl.sigalgs.list=hunter2", "ssl.sigalgs.list: kvouch can't honour"),
        ("-X ssl.key.password=hunter2${env:UNSET}", "the variable UNSET is not set"),
        ("-X sasl.password:hunter2==", "-X takes KEY=VALUE"),
        ("-X security.protocol=SSL -X ssl.ca.location=LS0thunter2", "cannot read it as a path"),
        ("-X hunter2", "-X takes KEY=VALUE"),
    ];
    for (flags, expected) in cases {
        let run = lag(closed.address(), flags)?;
        assert!(run.error(BAD_USAGE).contains(expected) && !run.stderr.contains("hunter2"), "{flags}");
    }
    Ok(())
}
