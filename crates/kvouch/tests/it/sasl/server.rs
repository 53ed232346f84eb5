//! A small HTTP server on loopback, to stand in for an identity provider or for AWS.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

/// A redirect needs the first, and the instance metadata service's token the last.
const HEADERS: &str = "location: /moved\r\nconnection: close\r\nx-aws-ec2-metadata-token-ttl-seconds: 21600";

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` is given the number of earlier requests, and returns a status and a body.
    pub fn start(answer: impl Fn(usize) -> (u16, String) + Send + 'static) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server = Self { url: format!("http://{}", listener.local_addr()?), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Ok(request) = read_request(&stream) else { continue };
                let mut requests = requests.lock();
                let (status, body) = answer(requests.len());
                requests.push(request);
                let headers = format!("{HEADERS}\r\ncontent-length: {}", body.len());
                write!(stream, "HTTP/1.1 {status} -\r\n{headers}\r\n\r\n{body}").ok();
            }
        });
        Ok(server)
    }

    pub fn always(status: u16, body: impl ToString) -> Result<Self> {
        let body = body.to_string();
        Self::start(move |_| (status, body.clone()))
    }

    pub fn count(&self) -> usize {
        self.requests.lock().len()
    }

    #[track_caller]
    pub fn assert_asked_once(&self, parts: &[&str]) {
        self.assert_asked(&[parts]);
    }

    /// `expected` has, for each request in order, the texts that it must hold.
    #[track_caller]
    pub fn assert_asked(&self, expected: &[&[&str]]) {
        let requests = self.requests.lock().clone();
        assert_eq!(requests.len(), expected.len(), "{requests:?}");
        for (request, parts) in requests.iter().zip(expected) {
            parts.iter().for_each(|part| assert!(request.contains(part), "{request:?} lacks {part:?}"));
        }
    }
}

fn read_request(stream: &TcpStream) -> Result<String> {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut request)? > "\r\n".len() {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")).map_or(Ok(0), str::parse)?;
    reader.take(length).read_to_string(&mut request)?;
    Ok(request)
}
