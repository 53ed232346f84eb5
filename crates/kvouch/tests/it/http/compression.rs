//! Answers are compressed for a client that asks for it.

use std::io::Read;

use anyhow::Result;
use kvouch_testbed::Port;

use crate::serve::server::{Server, agent};

#[test]
fn a_scrape_that_accepts_gzip_is_streamed_compressed_with_every_series() -> Result<()> {
    let closed = Port::reserve()?;
    let server = Server::start("", &format!("-b {} --poll-interval 1h", closed.address()))?;
    let mut response = agent().get(server.url("/metrics")).header("Accept-Encoding", "gzip").call()?;
    assert_eq!(response.headers()["content-encoding"], "gzip");
    assert_eq!(response.headers()["transfer-encoding"], "chunked");
    let mut unpacked = String::new();
    flate2::read::GzDecoder::new(response.body_mut().as_reader()).read_to_string(&mut unpacked)?;

    let series = |text: &str| Vec::from_iter(text.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())));
    assert!(unpacked.contains("kvouch_cluster_up{cluster=\"default\"} 0"));
    assert_eq!(series(&unpacked), series(&server.metrics()?));
    Ok(())
}
