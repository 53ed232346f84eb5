//! The programs that the testbed needs, installed where that takes no password.

use std::io::stderr;
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};

/// Kafka 4 needs it.
const OLDEST_JAVA: u32 = 17;

/// A program, and its package under each package manager.
pub struct Prerequisite {
    pub name: &'static str,
    pub present: fn() -> bool,
    pub apt: &'static str,
    pub dnf: &'static str,
    pub brew: &'static str,
}

pub const JDK: Prerequisite = Prerequisite {
    name: "a JDK, version 17 or later",
    present: || ["java", "javac"].into_iter().all(|program| java_version(program) >= Some(OLDEST_JAVA)),
    apt: "default-jdk-headless",
    dnf: "java-latest-openjdk-devel",
    // Homebrew's own `openjdk` is not put on the PATH.
    brew: "temurin",
};

pub const MAVEN: Prerequisite =
    Prerequisite { name: "Maven", present: || on_path("mvn"), apt: "maven", dnf: "maven", brew: "maven" };

/// jemalloc is built with it.
pub const MAKE: Prerequisite =
    Prerequisite { name: "make", present: || on_path("make"), apt: "make", dnf: "make", brew: "make" };

/// The TLS tests make their certificates with it.
pub const OPENSSL: Prerequisite =
    Prerequisite { name: "OpenSSL", present: || on_path("openssl"), apt: "openssl", dnf: "openssl", brew: "openssl" };

/// The guides' commands use these two.
pub const SQLITE: Prerequisite = Prerequisite {
    name: "SQLite's shell",
    present: || on_path("sqlite3"),
    apt: "sqlite3",
    dnf: "sqlite",
    brew: "sqlite",
};

pub const CURL: Prerequisite =
    Prerequisite { name: "curl", present: || on_path("curl"), apt: "curl", dnf: "curl", brew: "curl" };

/// It writes batches as librdkafka does.
pub const KCAT: Prerequisite =
    Prerequisite { name: "kcat", present: || on_path("kcat"), apt: "kcat", dnf: "kcat", brew: "kcat" };

pub const POSTGRES: Prerequisite = Prerequisite {
    name: "PostgreSQL",
    present: || crate::postgres::programs().is_some(),
    apt: "postgresql",
    dnf: "postgresql-server",
    brew: "postgresql",
};

pub const MARIADB: Prerequisite = Prerequisite {
    name: "MariaDB",
    present: || mariadbd().is_some() && on_path("mariadb"),
    apt: "mariadb-server-core mariadb-client-core",
    dnf: "mariadb-server",
    brew: "mariadb",
};

/// It installs MySQL.
pub const MICROMAMBA: Prerequisite = Prerequisite {
    name: "micromamba",
    present: || on_path("micromamba"),
    apt: "micromamba",
    dnf: "micromamba",
    brew: "micromamba",
};

pub const PROMETHEUS: Prerequisite = Prerequisite {
    name: "Prometheus, promtool and Alertmanager",
    present: || on_path("prometheus") && on_path("promtool") && alertmanager().is_some(),
    apt: "--no-install-recommends prometheus prometheus-alertmanager",
    dnf: "prometheus alertmanager",
    brew: "prometheus alertmanager",
};

pub const CHROMIUM: Prerequisite = Prerequisite {
    name: "Chromium and ChromeDriver",
    present: || on_path("chromedriver"),
    apt: "--no-install-recommends chromium chromium-driver fonts-dejavu-core",
    dnf: "chromium chromedriver",
    brew: "chromium chromedriver",
};

pub const FIREFOX: Prerequisite = Prerequisite {
    name: "Firefox",
    present: || on_path("firefox"),
    apt: "--no-install-recommends firefox-esr",
    dnf: "firefox",
    brew: "firefox",
};

pub const NGINX: Prerequisite =
    Prerequisite { name: "nginx", present: || nginx().is_some(), apt: "nginx-light", dnf: "nginx", brew: "nginx" };

/// For the lint of the web page.
pub const NODE: Prerequisite = Prerequisite {
    name: "Node.js and npm",
    present: || on_path("npx"),
    apt: "nodejs npm",
    dnf: "nodejs npm",
    brew: "node",
};

/// For the lint of the benchmarks' Go.
pub const GOFMT: Prerequisite =
    Prerequisite { name: "gofmt", present: || on_path("gofmt"), apt: "golang-go", dnf: "golang", brew: "go" };

/// For the benchmarks' C, and its lint.
pub const LIBRDKAFKA: Prerequisite = Prerequisite {
    name: "a C compiler, pkg-config and librdkafka's headers",
    present: || on_path("cc") && succeeds("pkg-config", &["--exists", "rdkafka"]),
    apt: "gcc pkg-config librdkafka-dev",
    dnf: "gcc pkgconf-pkg-config librdkafka-devel",
    brew: "pkgconf librdkafka",
};

/// For the Python client. Debian leaves out the part that makes a virtualenv.
pub const PYTHON: Prerequisite = Prerequisite {
    name: "Python 3.10 or later, with venv",
    present: || succeeds("python3", &["-c", "import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 10))"]),
    apt: "python3 python3-venv",
    dnf: "python3",
    brew: "python",
};

/// Debian gives the program another name.
pub fn alertmanager() -> Option<&'static str> {
    ["alertmanager", "prometheus-alertmanager"].into_iter().find(|name| on_path(name))
}

/// Debian keeps it off an ordinary user's PATH.
pub fn nginx() -> Option<&'static str> {
    ["nginx", "/usr/sbin/nginx"].into_iter().find(|name| on_path(name))
}

pub(crate) fn mariadbd() -> Option<&'static str> {
    ["mariadbd", "/usr/sbin/mariadbd"].into_iter().find(|name| on_path(name))
}

impl Prerequisite {
    /// Installs the program if it is missing, or fails with the command that would.
    pub fn ensure(&self) -> Result<()> {
        if (self.present)() {
            return Ok(());
        }
        let name = self.name;
        let root = rustix::process::geteuid().is_root();
        let sudo = if root { "" } else { "sudo " };
        let unattended = || root || succeeds("sudo", &["-n", "true"]);
        let (install, can_run) = if on_path("apt-get") {
            (format!("{sudo}apt-get update && {sudo}apt-get install -y {}", self.apt), unattended())
        } else if on_path("dnf") {
            (format!("{sudo}dnf install -y {}", self.dnf), unattended())
        } else if on_path("brew") {
            (format!("brew install {}", self.brew), true)
        } else {
            bail!("this needs {name} on the PATH, and none of apt-get, dnf and brew is here to install it");
        };
        ensure!(can_run, "this needs {name}. Install it with:\n    {install}");

        eprintln!("Installing {name}: {install}");
        let status = Command::new("sh")
            .args(["-c", &install])
            .env("DEBIAN_FRONTEND", "noninteractive")
            .stdin(Stdio::null())
            .stdout(stderr())
            .status()?;
        ensure!(status.success(), "this needs {name}, and installing it failed. Try:\n    {install}");
        ensure!((self.present)(), "`{install}` succeeded, but the PATH still does not lead to {name}");
        Ok(())
    }
}

fn on_path(program: &str) -> bool {
    which::which(program).is_ok()
}

fn succeeds(program: &str, args: &[&str]) -> bool {
    Command::new(program).args(args).output().is_ok_and(|output| output.status.success())
}

/// Java 8 and older refuse `--version`, and so count as missing.
fn java_version(program: &str) -> Option<u32> {
    let output = Command::new(program).arg("--version").output().ok()?;
    major_version(&String::from_utf8_lossy(&output.stdout))
}

fn major_version(banner: &str) -> Option<u32> {
    banner.split_whitespace().nth(1)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::major_version;

    #[test]
    fn the_major_version_is_read_from_either_banner() {
        assert_eq!(major_version("openjdk 17.0.15 2025-04-15\nOpenJDK Runtime Environment"), Some(17));
        assert_eq!(major_version("javac 25-ea"), Some(25));
        assert_eq!(major_version(""), None);
    }
}
