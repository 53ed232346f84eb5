//! Caps on a process's memory and processor time. One that exceeds them is ended, and its test fails.

use std::ffi::OsStr;
use std::process::Command;

use crate::Scratch;

/// The variable of a [`capped_command`] that holds its mebibytes of data.
pub const CAP_MEBIBYTES: &str = "CAP_MEBIBYTES";
const CPU_SECONDS: u32 = 120;

/// `program`, with no variables but those of its cap.
pub fn capped_command(mebibytes: u32, program: impl AsRef<OsStr>) -> Command {
    let mut sh = Command::new("/bin/sh");
    sh.arg("-c").arg(format!(r#"ulimit -d $(({CAP_MEBIBYTES} * 1024)) && ulimit -t {CPU_SECONDS} && exec "$0" "$@""#));
    sh.arg(program).env_clear().env(CAP_MEBIBYTES, mebibytes.to_string());
    // Each thread's stack and each arena count as data, so the cap would otherwise depend on the number of cores.
    sh.env("TOKIO_WORKER_THREADS", "2").env("_RJEM_MALLOC_CONF", "narenas:1");
    sh
}

/// Starts the calling test again, alone in a capped process, and runs `test` only there.
pub fn capped(mebibytes: u32, test: impl FnOnce()) {
    if std::env::var_os(CAP_MEBIBYTES).is_some() {
        return test();
    }
    let (thread, program) = (std::thread::current(), std::env::current_exe().expect("the tests have a path"));
    let mut again = capped_command(mebibytes, program);
    again.args(["--exact", "--color=never", thread.name().expect("a test's thread bears its name")]);
    let output = Scratch::new().and_then(|scratch| scratch.output(&mut again)).expect("the test runs");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("ok. 1 passed"), "within {mebibytes} MiB, it ended with {}:\n{said}", output.status);
}
