//! nginx, as a reverse proxy in front of one server.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::prerequisites::{NGINX, nginx};
use crate::{Port, Process, Scratch, wait_until};

pub struct Nginx {
    _process: Process,
    _scratch: Scratch,
    port: Port,
}

impl Nginx {
    /// `locations` is the body of its `server` block.
    pub fn start(locations: &str) -> Result<Self> {
        NGINX.ensure()?;
        let (scratch, port) = (Scratch::new()?, Port::reserve()?);
        let folders =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path {name};"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {} server {{ listen {}; {locations} }} }}",
            folders.concat(),
            port.address()
        );
        std::fs::write(scratch.path().join("nginx.conf"), config)?;
        let mut command = Command::new(nginx().context("there is no nginx")?);
        command.args(["-c", "nginx.conf", "-e", "error.log", "-p"]).arg(scratch.path());
        let process = scratch.spawn(command.stdout(Stdio::null()))?;
        wait_until("nginx listens", || Ok(TcpStream::connect(port.address()).is_ok()))?;
        Ok(Self { _process: process, _scratch: scratch, port })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.port.address())
    }
}
