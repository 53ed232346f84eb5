//! Jars from Maven Central and compiled Java, fetched or built once and kept in the user's cache folder.

use std::env::join_paths;
use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache::{self, run};
use crate::prerequisites::{JDK, MAVEN};

/// The broker unless another is chosen, and always the clients and tools: they speak to every broker from 2.1 on.
pub const DEFAULT_KAFKA: &str = "4.3.1";

const LOG4J: &str = "2.25.4";
const COPY_DEPENDENCIES: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";

macro_rules! java_sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../java/", $name)))),*] };
}

const DRIVER_SOURCES: &[(&str, &str)] = &java_sources![
    "Administration.java",
    "Application.java",
    "Consumers.java",
    "Driver.java",
    "Events.java",
    "Inspection.java",
    "Json.java",
    "Movement.java",
    "Pace.java",
    "PlainWorker.java",
    "Producers.java",
    "Projector.java",
    "Requests.java",
    "Retry.java",
    "ShareWorker.java",
    "Stock.java",
    "StreamsCopy.java",
    "StreamsWorker.java",
    "Warehouse.java",
    "Worker.java"
];

/// The version in `KVOUCH_TEST_KAFKA`, or else [`DEFAULT_KAFKA`].
pub fn kafka_under_test() -> String {
    std::env::var("KVOUCH_TEST_KAFKA").unwrap_or_else(|_| DEFAULT_KAFKA.to_owned())
}

pub(crate) fn major_version(version: &str) -> Result<u32> {
    let major = version.split_once('.').and_then(|(major, _)| major.parse().ok());
    major.with_context(|| format!("{version:?} is not a Kafka version such as {DEFAULT_KAFKA}"))
}

/// The class path of a Kafka broker and its tools.
pub fn kafka(version: &str) -> Result<OsString> {
    let mut names = vec!["kafka_2.13", "kafka-tools"];
    if version == DEFAULT_KAFKA {
        names.extend(["kafka-streams", "connect-mirror", "connect-runtime"]);
    }
    let mut artifacts: Vec<_> = names.iter().map(|name| format!("org.apache.kafka:{name}:{version}")).collect();
    if major_version(version)? >= 4 {
        // Kafka 4 declares no logging backend, and without one a broker that fails to start says nothing.
        let log4j = ["log4j-api", "log4j-core", "log4j-slf4j-impl", "log4j-1.2-api"];
        artifacts.extend(log4j.map(|name| format!("org.apache.logging.log4j:{name}:{LOG4J}")));
        artifacts.push("org.slf4j:slf4j-api:1.7.36".to_owned());
    }
    resolve(&format!("kafka/{version}"), &artifacts)
}

/// The class path of `group:artifact:version[:classifier]` coordinates and all that they need, cached under `name`.
pub fn resolve(name: &str, artifacts: &[String]) -> Result<OsString> {
    let mut dependencies = String::new();
    for artifact in artifacts {
        dependencies.push_str("<dependency>");
        for (tag, value) in ["groupId", "artifactId", "version", "classifier"].into_iter().zip(artifact.split(':')) {
            dependencies.push_str(&format!("<{tag}>{value}</{tag}>"));
        }
        dependencies.push_str("</dependency>\n");
    }
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>kvouch</groupId><artifactId>jars</artifactId>\
         <version>0</version><dependencies>\n{dependencies}</dependencies></project>\n"
    );
    let dir = cached(name, &pom, |dir| {
        MAVEN.ensure()?;
        eprintln!("Fetching {name} from Maven Central into {} (once)", dir.display());
        fs::write(dir.join("pom.xml"), &pom)?;
        run(Command::new("mvn")
            .args(["-B", "-q", COPY_DEPENDENCIES, "-DincludeScope=runtime", "-DoutputDirectory=libs"])
            .current_dir(dir))
    })?;
    Ok(dir.join("libs").join("*").into())
}

/// The jar of Kafka's own tests that has a tiered storage on the local disk.
pub fn tiered_storage() -> Result<PathBuf> {
    let artifact = format!("org.apache.kafka:kafka-storage:{DEFAULT_KAFKA}:test");
    let all = resolve(&format!("tiered-storage/{DEFAULT_KAFKA}"), &[artifact])?;
    Ok(Path::new(&all).with_file_name(format!("kafka-storage-{DEFAULT_KAFKA}-test.jar")))
}

/// The class path of the Java driver.
pub fn driver() -> Result<OsString> {
    Ok(join_paths([compiled("driver", DRIVER_SOURCES)?, kafka(DEFAULT_KAFKA)?])?)
}

/// The class path of kvouch's Java interceptors alone, compiled from this checkout without Maven.
pub fn interceptors() -> Result<OsString> {
    let mut sources = Vec::new();
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../../clients/java/src/main/java")];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                paths.push(entry?.path());
            }
        } else {
            let source = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
            sources.extend(path.file_name().map(|name| (name.to_string_lossy().into_owned(), source)));
        }
    }
    sources.retain(|(name, _)| name.ends_with(".java"));
    sources.sort();
    compiled("interceptors", &sources.iter().map(|(name, source)| (name.as_str(), source.as_str())).collect::<Vec<_>>())
}

pub(crate) fn application(version: &str) -> Result<OsString> {
    Ok(join_paths([compiled("driver", DRIVER_SOURCES)?, interceptors()?, kafka(version)?])?)
}

/// The class path of Debezium's JDBC sink. Later versions are not whole on Maven Central.
pub fn debezium_sink() -> Result<OsString> {
    resolve("debezium/sink", &["io.debezium:debezium-connector-jdbc:3.2.0.Final".into()])
}

/// The class path of Debezium's sources for PostgreSQL and MySQL.
pub fn debezium_sources() -> Result<OsString> {
    let artifacts = ["postgres", "mysql"].map(|name| format!("io.debezium:debezium-connector-{name}:3.7.1.Final"));
    resolve("debezium/sources", &artifacts)
}

pub(crate) fn connect() -> Result<OsString> {
    let artifact = format!("org.apache.kafka:connect-file:{DEFAULT_KAFKA}");
    let connectors = resolve(&format!("connect-file/{DEFAULT_KAFKA}"), &[artifact])?;
    Ok(join_paths([interceptors()?, kafka(DEFAULT_KAFKA)?, connectors])?)
}

/// The classes of `(file name, text)` sources, compiled against [`DEFAULT_KAFKA`].
fn compiled(name: &str, sources: &[(&str, &str)]) -> Result<OsString> {
    let libraries = kafka(DEFAULT_KAFKA)?;
    // Named by content, so that two checkouts that differ never replace each other's classes.
    let mut hasher = DefaultHasher::new();
    (DEFAULT_KAFKA, sources).hash(&mut hasher);
    let digest = format!("{:016x}", hasher.finish());
    let classes = cached(&format!("{name}/{digest}"), &digest, |dir| {
        let mut javac = Command::new("javac");
        javac.current_dir(dir).args(["--release", "17", "-encoding", "UTF-8", "-proc:none", "-d", ".", "-cp"]);
        javac.arg(&libraries);
        for (file, source) in sources {
            fs::write(dir.join(file), source)?;
            javac.arg(file);
        }
        run(&mut javac)
    })?;
    Ok(classes.into())
}

fn cached(name: &str, recipe: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    cache::folder(name, recipe, &JDK, build)
}
