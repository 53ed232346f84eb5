//! A producer on one cluster, real MirrorMaker 2, and a consumer on another.

use std::fs;

use anyhow::Result;
use kvouch_testbed::{Cluster, Produce, Topic, wait_for, wait_until};
use serde_json::{Value, json};

use crate::audit::pipeline::{Pipeline, application, finish};
use crate::audit::report::{Audit, span};
use crate::harness::{BAD_USAGE, HOLDS, INCONCLUSIVE, VIOLATION, kvouch, run, start_mirror_maker};

const PRODUCE: &str = "produce:A/orders";
const MIRROR: &str = "mirror:B/A.orders";
const CONSUME: &str = "consume:B/A.orders/A.orders";

const FAULTY_MIRROR: &str = "\
B.producer.interceptor.classes=kvouch.audit.AuditProducerInterceptor
B.producer.kvouch.receipts.topic=A.orders-receipts
B.producer.kvouch.interval.ms=200
A->B.transforms=drop
A->B.transforms.drop.type=org.apache.kafka.connect.transforms.Filter
A->B.transforms.drop.predicate=doomed
A->B.predicates=doomed
A->B.predicates.doomed.type=org.apache.kafka.connect.transforms.predicates.HasHeaderKey
A->B.predicates.doomed.name=doomed";

fn hop<'a>(audit: &'a Audit, name: &str) -> &'a Value {
    let found = audit.summary["hops"].as_array().into_iter().flatten().find(|hop| hop["name"] == name);
    found.unwrap_or_else(|| panic!("there is no hop {name}"))
}

fn blamed(audit: &Audit) -> Vec<&str> {
    audit.findings.iter().map(|finding| finding["hop"].as_str().unwrap_or_default()).collect()
}

#[test]
fn a_loss_at_each_hop_is_blamed_on_that_hop() -> Result<()> {
    let one = Cluster::builder().nodes(2).property("replica.lag.time.max.ms", "120000").start()?;
    let other = Cluster::builder().start()?;
    let source = Pipeline::on(&one, "orders", Topic::assigned("orders", &[&[2, 1]]))?;
    let target = Pipeline::on(&other, "A.orders", Topic::new("A.orders", 1))?;
    let config = other.scratch().path().join("kvouch.yaml");
    let text = json!({
        "clusters": { "A": { "bootstrap_servers": one.bootstrap() }, "B": { "bootstrap_servers": other.bootstrap() } },
        "mirrors": [{ "source": { "cluster": "A", "topic": "orders" }, "target": { "cluster": "B", "topic": "A.orders" } }],
        "audits": [
            { "cluster": "A", "topic": "orders", "receipts": { "topic": source.receipts } },
            { "cluster": "B", "topic": "A.orders", "receipts": { "topic": target.receipts } },
        ],
    });
    fs::write(&config, text.to_string())?;
    let command = |flags: &str| {
        let mut command = kvouch();
        command.args(["audit", "--config"]).arg(&config).args(flags.split_whitespace());
        command
    };
    let audit = |flags: &str| Audit::of(&mut command(flags));
    let once_reported = |copies: u64| {
        wait_until("MirrorMaker has reported", || Ok(target.audit("")?.summary["produced"] == copies))?;
        audit("-t orders")
    };

    // These wait for MirrorMaker to start.
    let first = source.write(source.records(20))?;
    let mirror_maker = start_mirror_maker(&one, &other, FAULTY_MIRROR)?;
    target.read("reader", 20)?;
    let clean = once_reported(20)?;
    clean.expect(HOLDS, &[]);
    let hops = [PRODUCE, MIRROR, CONSUME].map(|name| hop(&clean, name));
    assert!(hops.iter().all(|hop| hop["records"] == 20 && hop["verdict"] == "delivered"));
    let [produce, mirror, consume] = hops.map(|hop| hop["mean_seconds"].as_f64().expect("each hop has its latency"));
    let whole = hops[2]["latency"]["mean_seconds"].as_f64().unwrap_or_default();
    assert!((produce + mirror + consume - whole).abs() < 0.004 && produce < mirror);
    assert!(whole * 1000.0 < (crate::harness::now_ms() - first[0].timestamp_ms) as f64);
    let objective = hops[0]["latency"]["max_seconds"].as_f64().unwrap_or_default() * 1200.0 + 1.0;
    let late = audit(&format!("-t A.orders --latency-objective {objective:.0}ms"))?;
    assert_eq!((&late.summary["late"], &late.summary["at_fault"]), (&json!(20), &json!([MIRROR])));
    let strict = other.scratch().path().join("strict.yaml");
    let mut with_objective = text.clone();
    with_objective["audits"][0]["latency_objective"] = format!("{objective:.0}ms").into();
    fs::write(&strict, with_objective.to_string())?;
    let inherited = Audit::of(kvouch().args(["audit", "-t", "orders", "--config"]).arg(&strict))?;
    assert_eq!(inherited.summary["late"], 20, "the source's objective holds for the copy's group");
    let misspelt = format!("-t orders -b {}", one.bootstrap().replace("127.0.0.1", "localhost"));
    assert!(run(&mut command(&misspelt))?.error(BAD_USAGE).contains("--cluster"));
    audit("-t orders --receipts-topic orders-receipts")?.expect(INCONCLUSIVE, &[]);

    source.write(source.records(10))?;
    let hasty = target.join(&target.consumer("hasty"))?;
    hasty.take(2)?;
    hasty.seek(0, 27)?;
    finish(hasty, 3)?;
    let skipped = "skipped 0:22-26 jumped";
    let found = once_reported(30)?;
    assert_eq!(
        (blamed(found.expect(VIOLATION, &[skipped])), &found.summary["at_fault"]),
        (vec![CONSUME], &json!([CONSUME]))
    );
    audit("-t orders --no-mirrors")?.expect(HOLDS, &[]);

    let dropped = source.write(source.records(4).header("doomed", "yes").size(50))?;
    source.write(source.records(6))?;
    target.read("reader", 6)?;
    let missing = format!("missing {}", span(&dropped));
    let found = once_reported(36)?;
    assert_eq!(blamed(found.expect(VIOLATION, &[&missing, skipped])), [MIRROR, CONSUME]);
    assert_eq!(hop(&found, PRODUCE)["verdict"], "delivered");
    let table = run(&mut command("-t orders"))?.stdout;
    assert!(
        table.lines().any(|line| line.starts_with(MIRROR) && line.contains("VIOLATED") && line.ends_with("4 missing"))
    );

    drop(mirror_maker);
    let (leader, follower) = (one.node(2), one.node(1));
    let producer = application().producer(&source.producer().with("acks", 1).with("enable.idempotence", false))?;
    let mut sent = producer.send(Produce::to("orders").size(7))?;
    wait_until("the follower has it", || Ok(source.kafka.offsets("orders")?[0].high_watermark == 41))?;
    follower.pause()?;
    for _ in 0..4 {
        sent.extend(producer.send(source.records(5).size(8))?);
    }
    leader.kill();
    follower.resume()?;
    source.kafka.force_leader("orders", 0, follower.id())?;
    producer.close()?;
    let end = wait_for("the new leader answers", || Ok(source.kafka.offsets("orders").ok()))?[0].high_watermark;
    let lost = format!("lost {} beyond_end", span(&sent[end as usize - 40..]));
    let found = audit("-t orders")?;
    found.expect(VIOLATION, &[&lost, &missing, &format!("pending 0:40-{}", end - 1), skipped]);
    assert_eq!(
        (blamed(&found), &found.summary["at_fault"]),
        (vec![PRODUCE, MIRROR, MIRROR, CONSUME], &json!([PRODUCE, MIRROR, CONSUME]))
    );

    other.node(1).kill();
    let blind = audit("-t orders --allow lost")?;
    assert_eq!(hop(blind.expect(INCONCLUSIVE, &[&lost]), MIRROR)["verdict"], "inconclusive");
    Ok(())
}
