//! Certificates and stores made by openssl and keytool, and one broker with a listener for each kind of certificate.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use kvouch_testbed::{Cluster, Produce, Scratch, Topic};

use crate::harness::{HOLDS, Lag, Run, lag_command, run};

/// Each listener has the certificate of the same name, or else `broker`.
const OWN_CERTIFICATE: [&str; 7] = ["expired", "early", "misnamed", "selfsigned", "version1", "commonname", "revoked"];
const USUAL_CERTIFICATE: [&str; 3] = ["trusted", "mutual", "old"];

pub struct Fixture {
    pub cluster: Cluster,
    folder: Scratch,
}

pub fn fixture() -> &'static Fixture {
    static FIXTURE: LazyLock<Result<Fixture>> = LazyLock::new(Fixture::start);
    FIXTURE.as_ref().unwrap_or_else(|error| panic!("Kafka did not start with TLS: {error:#}"))
}

impl Fixture {
    fn start() -> Result<Self> {
        let folder = Scratch::new()?;
        let made =
            folder.output(Command::new("sh").args(["-ec", include_str!("stores.sh")]).current_dir(folder.path()))?;
        ensure!(made.status.success(), "making stores failed: {}", String::from_utf8_lossy(&made.stderr));

        let path = |name: &str| folder.path().join(name).display().to_string();
        let mut builder = Cluster::builder()
            .property("num.network.threads", "1")
            .property("ssl.keystore.type", "PKCS12")
            .property("ssl.keystore.location", &path("broker.p12"))
            .property("ssl.keystore.password", "store-hush")
            .property("ssl.truststore.location", &path("trust.jks"))
            .property("ssl.truststore.password", "store-hush")
            .property("listener.name.mutual.ssl.client.auth", "required")
            .property("listener.name.old.ssl.enabled.protocols", "TLSv1.2");
        for name in OWN_CERTIFICATE {
            builder =
                builder.property(&format!("listener.name.{name}.ssl.keystore.location"), &path(&format!("{name}.p12")));
        }
        for name in OWN_CERTIFICATE.into_iter().chain(USUAL_CERTIFICATE) {
            builder = builder.listener(&name.to_uppercase(), "SSL");
        }
        let cluster = builder.start()?;
        cluster.driver().create_topic(Topic::new("orders", 1))?;
        cluster.driver().produce(Produce::to("orders").count(100))?;
        cluster.driver().commit("billing", "orders", &[(0, 40)])?;
        Ok(Self { cluster, folder })
    }

    pub fn address(&self, listener: &str) -> Result<String> {
        Ok(self.cluster.node(1).listener(&listener.to_uppercase())?.to_string())
    }

    /// A PEM file with `gap` in place of its line breaks.
    pub fn inline(&self, name: &str, gap: &str) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join(name))?.trim().replace('\n', gap))
    }

    /// `kvouch lag` over TLS, in the folder of the stores. The system trusts only a stranger.
    pub fn command(&self, address: &str, flags: &str) -> Command {
        let mut command = lag_command(address, &format!("-o json -X security.protocol=SSL {flags}"));
        command.current_dir(self.folder.path()).env("SSL_CERT_FILE", "stranger.crt");
        command
    }

    /// Runs with these lines in a properties file.
    pub fn lag(&self, listener: &str, lines: &str) -> Result<Run> {
        self.lag_with(listener, lines, "")
    }

    pub fn lag_with(&self, listener: &str, lines: &str, flags: &str) -> Result<Run> {
        let files = Scratch::new()?;
        let file = files.path().join("client.properties");
        fs::write(&file, lines)?;
        let run = run(self.command(&self.address(listener)?, flags).arg("-F").arg(file))?;
        let output = format!("{}{}", run.stdout, run.stderr);
        let key = self.inline("client.key", "\n")?;
        assert!(!output.contains("hush"), "a password was printed");
        assert!(key.lines().filter(|line| line.len() > 40).all(|line| !output.contains(line)), "a key was printed");
        Ok(run)
    }
}

#[track_caller]
pub fn assert_connected(run: &Run) {
    assert_eq!(run.code, HOLDS, "the exit code");
    let lag = run.stdout.lines().find_map(|line| Lag::parse(line).expect("JSON")).expect("a lag");
    assert_eq!(lag.total_lag, Some(60));
}

#[track_caller]
pub fn assert_fails(run: &Run, code: i32, phrases: &[&str]) {
    let message = run.error(code).split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}
