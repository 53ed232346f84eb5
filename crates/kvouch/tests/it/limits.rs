//! Input without end is refused at its limit, by a process whose memory and processor time are capped.

use std::process::Command;

use anyhow::Result;

use crate::harness::{BAD_USAGE, Files, run};

const CPU_SECONDS: u32 = 20;

#[test]
fn endless_input_is_refused_within_a_cap_on_memory_and_time() -> Result<()> {
    let files = Files::new()?;
    let cases = [
        // mebibytes of data, command, what the error names
        (256, "config check /dev/zero", "4 MiB"),
        (256, "recovery plan /dev/zero -b 127.0.0.1:1", "4 MiB"),
        (256, "lag -b 127.0.0.1:1 -F /dev/zero", "4 MiB"),
        (256, "lag -b 127.0.0.1:1 -X security.protocol=SSL -X ssl.ca.location=/dev/zero", "4 MiB"),
        (256, "serve -b 127.0.0.1:1 --tls-cert /dev/zero --tls-key /dev/zero", "4 MiB"),
        (256, "lag -b 127.0.0.1:1 --sla 101years", "100 years"),
        (256, "lag -b 127.0.0.1:1 --group $(printf %01025d 0)", "1024 bytes"),
        (512, "backtest /dev/zero", "64 MiB"),
        (512, "recovery plan --from-findings /dev/zero contract.yaml -b 127.0.0.1:1", "256 MiB"),
        (1024, "recovery verify /dev/zero", "512 MiB"),
    ];
    let mut wrong = Vec::new();
    for (mebibytes, words, limit) in cases {
        let script = format!("ulimit -d {} && ulimit -t {CPU_SECONDS} && exec \"$0\" {words}", mebibytes << 10);
        let mut sh = Command::new("/bin/sh");
        let refused =
            run(sh.env_clear().current_dir(files.path("")).args(["-c", &script, env!("CARGO_BIN_EXE_kvouch")]));
        if !refused.is_ok_and(|run| run.code == BAD_USAGE && run.stderr.replace(',', "").contains(limit)) {
            wrong.push(words);
        }
    }
    assert_eq!(wrong, [""; 0]);
    Ok(())
}
