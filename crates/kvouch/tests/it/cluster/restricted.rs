//! Clusters on which we may do little, under Kafka's standard authorizer.

use std::sync::LazyLock;

use anyhow::Result;
use kvouch_testbed::{Acl, Cluster, Produce, Topic, wait_for};
use serde_json::Value;

use crate::harness::{COULD_NOT_RUN, HOLDS, INCONCLUSIVE, MINUTE, Run, VIOLATION, kvouch, lag, run};

const USERS: [&str; 5] = ["narrow", "blind", "ager", "patient", "reader"];

pub fn secured_cluster() -> Result<Cluster> {
    let authorizer = match kvouch_testbed::jars::kafka_under_test().starts_with("2.") {
        true => "kafka.security.authorizer.AclAuthorizer",
        false => "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    };
    let users: String = USERS.iter().map(|user| format!(" user_{user}=\"pw\"")).collect();
    let jaas = format!("org.apache.kafka.common.security.plain.PlainLoginModule required{users};");
    Cluster::builder()
        .listener("EXT", "SASL_PLAINTEXT")
        .property("listener.name.ext.sasl.enabled.mechanisms", "PLAIN")
        .property("listener.name.ext.plain.sasl.jaas.config", &jaas)
        .property("authorizer.class.name", authorizer)
        .property("super.users", "User:ANONYMOUS")
        .start()
}

fn cluster() -> &'static Cluster {
    static CLUSTER: LazyLock<Result<Cluster>> = LazyLock::new(secured_cluster);
    CLUSTER.as_ref().unwrap_or_else(|error| panic!("Kafka did not start: {error:#}"))
}

/// A user, with a group and a topic of the same name that it may describe.
pub struct Tenant<'a>(&'static str, &'a Cluster);

impl<'a> Tenant<'a> {
    fn new(name: &'static str) -> Result<Self> {
        Self::on(cluster(), name)
    }

    pub fn on(cluster: &'a Cluster, name: &'static str) -> Result<Self> {
        cluster.driver().create_topic(Topic::new(name, 1))?;
        let tenant = Self(name, cluster);
        tenant.allow("DESCRIBE", "TOPIC")?;
        tenant.allow("DESCRIBE", "GROUP")?;
        Ok(tenant)
    }

    pub fn allow(&self, operation: &str, resource: &str) -> Result<()> {
        self.1.driver().allow(Acl { principal: &format!("User:{}", self.0), operation, resource, name: self.0 })
    }

    pub fn login(&self) -> String {
        format!(
            "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN -X sasl.username={} -X sasl.password=pw",
            self.0
        )
    }

    pub fn command(&self, command: &str) -> Result<Run> {
        let address = self.1.node(1).listener("EXT")?.to_string();
        run(kvouch().args(command.split_whitespace()).args(["-b", &address]).args(self.login().split_whitespace()))
    }

    /// Once its ACLs have reached the broker.
    fn lag(&self, flags: &str) -> Result<Run> {
        let look = |flags: &str| lag(self.1.node(1).listener("EXT")?, &format!("{} {flags}", self.login()));
        wait_for("the ACLs are in force", || Ok(look("")?.lags.pop().filter(|lag| !lag.partial)))?;
        look(flags)
    }

    fn backlog(&self, records: Produce, committed: i64) -> Result<()> {
        self.1.driver().produce(records)?;
        self.1.driver().commit(self.0, self.0, &[(0, committed)])
    }
}

#[test]
fn describe_on_one_group_and_topic_is_enough_and_what_is_denied_is_said() -> Result<()> {
    let (tenant, kafka) = (Tenant::new("narrow")?, cluster().driver());
    tenant.backlog(Produce::to("narrow").count(100), 40)?;
    kafka.create_topic(Topic::new("secret", 1))?;
    kafka.commit("secret", "secret", &[(0, 0)])?;

    // The user can't see `__consumer_offsets` either.
    assert_eq!(tenant.lag("")?.only(HOLDS).total_lag, Some(60));
    assert_eq!(tenant.lag("-g narrow -t narrow")?.only(HOLDS).total_lag, Some(60));
    let run = tenant.lag("-g secret")?;
    assert_eq!(run.only(INCONCLUSIVE).verdict(), ("unknown", None));
    assert!(run.lags[0].reason().contains("Describe on the group"));
    let run = tenant.lag("-t narrow -t secret")?;
    assert_eq!(run.only(INCONCLUSIVE).total_lag, Some(60));
    assert!(run.stderr.contains("not allowed to describe topic secret"));
    Ok(())
}

#[test]
fn without_read_an_idle_transactional_topic_is_an_upper_bound_and_no_page() -> Result<()> {
    let (tenant, kafka) = (Tenant::new("blind")?, cluster().driver());
    let transaction = kafka.begin_transaction("blind")?;
    transaction.produce(Produce::to("blind").aged(10 * MINUTE))?;
    transaction.commit()?;
    kafka.commit("blind", "blind", &[(0, 1)])?;

    let run = tenant.lag("--sla 1s --sample 3s --stall-after 1s")?;
    let lag = run.only(INCONCLUSIVE);
    assert_eq!((lag.total_lag, lag.upper_bound, lag.at_risk), (Some(1), true, None));
    assert!(run.stderr.contains("needs Read on the topic"));
    Ok(())
}

#[test]
fn without_read_ages_are_estimated_and_marked_so() -> Result<()> {
    let tenant = Tenant::new("ager")?;
    // One record a minute, from 100 minutes ago. The first that waits is 70 minutes old.
    tenant
        .backlog(Produce::to("ager").count(100).timestamps(std::time::SystemTime::now() - 100 * MINUTE, MINUTE), 30)?;

    let run = tenant.lag("--sla 1d --sample 0s")?;
    let lag = run.only(INCONCLUSIVE);
    assert_eq!(lag.age_source.as_deref(), Some("timestamp_lookup"));
    let minutes = lag.oldest_unread_age_seconds.expect("an age") / 60.0;
    assert!((64.0..78.0).contains(&minutes), "{minutes}");
    Ok(())
}

#[test]
fn doctor_names_the_acls_that_are_missing() -> Result<()> {
    let tenant = Tenant::new("patient")?;
    tenant.backlog(Produce::to("patient").count(10), 5)?;
    tenant.lag("")?;
    let needs = |run: &Run, name: &str| -> Vec<Value> {
        let mut objects = run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).expect("JSON"));
        objects
            .find(|object| object["feature"] == name)
            .and_then(|feature| feature["needs"].as_array().cloned())
            .expect("the feature")
    };

    let run = tenant.command("doctor -o json")?;
    assert_eq!(run.code, HOLDS);
    assert!(run.stdout.contains("PLAIN as patient"));
    assert_eq!(needs(&run, "records"), ["Read on topic patient"]);
    assert_eq!(needs(&run, "topic_settings"), ["DescribeConfigs on topic patient"]);
    assert_eq!(needs(&run, "all_groups"), ["Describe on the cluster"]);
    let run = tenant.command("doctor -o json -g patient -g other -t other")?;
    assert_eq!(run.code, VIOLATION);
    assert_eq!(needs(&run, "commits"), ["Describe on group other"]);
    assert_eq!(needs(&run, "offsets"), ["Describe on topic other"]);

    tenant.allow("READ", "TOPIC")?;
    wait_for("the ACL that doctor named is enough", || {
        Ok(needs(&tenant.command("doctor -o json")?, "records").is_empty().then_some(()))
    })?;
    assert_eq!(tenant.lag("")?.only(HOLDS).age_source.as_deref(), Some("record"));
    Ok(())
}

#[test]
fn a_listener_that_wants_sasl_is_recognised() -> Result<()> {
    let run = lag(cluster().node(1).listener("EXT")?, "")?;
    assert!(run.error(COULD_NOT_RUN).contains("wants SASL authentication, and offers PLAIN"));
    Ok(())
}
