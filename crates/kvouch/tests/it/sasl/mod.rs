//! Logging in to a broker that has SASL listeners and the standard authorizer. Every secret here holds "hush".

mod aws;
mod oauth;
mod passwords;
pub mod server;

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Acl, Cluster, Produce, Topic, wait_until};

use crate::harness::{Files, HOLDS, Lag, Run, Watch, lag, lag_command, run};

const SECURITY: &str = "org.apache.kafka.common.security";
const PASSWORDS: &str = "PASSWORDS";
const TOKENS: &str = "TOKENS";
const REAUTH: Duration = Duration::from_secs(4);
/// A password that SASLprep would change, and its PBKDF2 as Python's `hashlib` computes it.
const UNPREPARED: (&str, &str) = ("hush\u{ad}\u{2168}", "NXWPeybotM3ro/YEa8q/+7zq8MstWWoM5cNnr6DhVPo=");

/// Only alice may see the group and the topic `orders`, whose lag is 7.
fn cluster() -> &'static Cluster {
    static CLUSTER: LazyLock<Result<Cluster>> = LazyLock::new(start);
    CLUSTER.as_ref().unwrap_or_else(|error| panic!("Kafka did not start: {error:#}"))
}

fn start() -> Result<Cluster> {
    let authorizer = match kvouch_testbed::jars::kafka_under_test().starts_with("2.") {
        true => "kafka.security.authorizer.AclAuthorizer",
        false => "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    };
    let plain = format!(r#"{SECURITY}.plain.PlainLoginModule required user_alice="hush-plain" user_bob=' hush"; ';"#);
    let scram = format!("{SECURITY}.scram.ScramLoginModule required;");
    let bearer =
        format!(r#"{SECURITY}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="x";"#);
    let carol =
        format!(r#"SCRAM-SHA-256=[name=carol,iterations=4096,salt="c2FsdA==",saltedpassword="{}"]"#, UNPREPARED.1);
    let cluster = Cluster::builder()
        .listener(PASSWORDS, "SASL_PLAINTEXT")
        .listener(TOKENS, "SASL_PLAINTEXT")
        .property("listener.name.passwords.sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512")
        .property("listener.name.passwords.plain.sasl.jaas.config", &plain)
        .property("listener.name.passwords.scram-sha-256.sasl.jaas.config", &scram)
        .property("listener.name.passwords.scram-sha-512.sasl.jaas.config", &scram)
        .property("listener.name.tokens.sasl.enabled.mechanisms", "OAUTHBEARER")
        .property("listener.name.tokens.oauthbearer.sasl.jaas.config", &bearer)
        .property("connections.max.reauth.ms", &REAUTH.as_millis().to_string())
        .property("authorizer.class.name", authorizer)
        .property("super.users", "User:ANONYMOUS;User:bob;User:carol")
        .format_args(&["--add-scram", "SCRAM-SHA-256=[name=alice,password=hush-256]"])
        .format_args(&["--add-scram", "SCRAM-SHA-512=[name=alice,password=hush-512]"])
        .format_args(&["--add-scram", &carol])
        .start()?;
    let kafka = cluster.driver();
    kafka.create_topic(Topic::new("orders", 1))?;
    kafka.produce(Produce::to("orders").count(10))?;
    kafka.commit("orders", "orders", &[(0, 3)])?;
    for resource in ["TOPIC", "GROUP"] {
        kafka.allow(Acl { principal: "User:alice", operation: "READ", resource, name: "orders" })?;
    }
    let login = "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN -X sasl.username=alice -X sasl.password=hush-plain";
    wait_until("the ACLs are in force", || {
        Ok(lag(cluster.node(1).listener(PASSWORDS)?, login)?.lags.iter().any(|lag| lag.total_lag == Some(7)))
    })?;
    Ok(cluster)
}

/// A `client.properties`, and the listener to use it on.
struct Client {
    files: Files,
    address: String,
}

impl Client {
    fn new(listener: &str, properties: &str) -> Result<Self> {
        let files = Files::new()?;
        files.write("client.properties", format!("security.protocol=SASL_PLAINTEXT\n{properties}\n"))?;
        Ok(Self { files, address: cluster().node(1).listener(listener)?.to_string() })
    }

    fn flags(&self) -> String {
        format!("--group orders -F {}", self.files.path("client.properties").display())
    }

    fn lag(&self) -> Result<Run> {
        self.lag_with(|command| command)
    }

    /// At the highest verbosity, where it must still print no secret.
    fn lag_with(&self, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Result<Run> {
        let mut command = lag_command(&self.address, &format!("{} -o json -vv", self.flags()));
        let mut run = run(adjust(command.env("HOME", self.files.path("home"))))?;
        // Every JWT starts with "eyJ".
        for secret in ["hush", "eyJ"] {
            assert!(!run.stdout.contains(secret) && !run.stderr.contains(secret), "a secret was printed");
        }
        run.lags = run.stdout.lines().filter_map(|line| Lag::parse(line).transpose()).collect::<Result<_>>()?;
        Ok(run)
    }

    fn watch(&self) -> Result<Watch> {
        Watch::start(&self.address, &self.flags())
    }
}

#[track_caller]
fn assert_logged_in(run: &Run, how: &str) {
    assert_eq!(run.only(HOLDS).total_lag, Some(7));
    assert!(run.stderr.contains(&format!(" by {how}")), "the log names the login");
}

#[track_caller]
fn assert_fails(run: &Run, code: i32, words: &[&str]) {
    assert_eq!((run.code, run.stdout.as_str()), (code, ""));
    let error = run.stderr.split_once("error:").expect("an error").1;
    let error = error.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in words {
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}

/// Reads reports until one comes after `done`. Each must be complete.
fn assert_unbroken(watch: &Watch, done: impl Fn() -> bool) -> Result<()> {
    let mut was_done = false;
    let last = watch.until("the watch has run long enough", |lag| {
        assert_eq!((lag.total_lag, lag.partial), (Some(7), false));
        std::mem::replace(&mut was_done, done())
    });
    last.map(drop)
}
