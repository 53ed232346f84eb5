//! A local HTTP server that notifications are sent to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

use crate::{wait_for, wait_until};

#[derive(Debug, Clone)]
pub struct Post {
    pub at: Instant,
    /// In lower case.
    pub head: String,
    pub body: Value,
    pub accepted: bool,
}

#[derive(Default)]
struct State {
    /// A status line, with any headers, to answer with in place of 200.
    refusal: Option<&'static str>,
    posts: Vec<Post>,
}

pub struct Webhook {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Webhook {
    pub fn start(refusal: Option<&'static str>) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let webhook = Self {
            address: listener.local_addr()?,
            state: Arc::new(Mutex::new(State { refusal, ..State::default() })),
        };
        let state = webhook.state.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(stream, &state))));
        Ok(webhook)
    }

    pub fn url(&self) -> String {
        format!("http://{}/hunter2", self.address)
    }

    pub fn accept(&self) {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).refusal = None;
    }

    pub fn refuse(&self, status: &'static str) {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).refusal = Some(status);
    }

    pub fn posts(&self, accepted: bool) -> Vec<Post> {
        self.state
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .posts
            .iter()
            .filter(|post| post.accepted == accepted)
            .cloned()
            .collect()
    }

    pub fn wait_for(&self, count: usize, accepted: bool) -> Result<Vec<Post>> {
        wait_until(&format!("{count} posts, accepted: {accepted}"), || {
            let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
            Ok(state.posts.iter().filter(|post| post.accepted == accepted).count() >= count)
        })?;
        Ok(self.posts(accepted))
    }

    /// The first accepted alert with these values, once it has come.
    pub fn wait_for_alert(&self, fields: &[(&str, &str)]) -> Result<Value> {
        wait_for(&format!("a post with {fields:?}"), || {
            let mut bodies = self.posts(true).into_iter().map(|post| post.body);
            Ok(bodies.find(|body| fields.iter().all(|(name, value)| body[name] == *value)))
        })
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> Result<()> {
    let mut reader = BufReader::new(&stream);
    let head = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
        .to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap_or("0").parse()?;
    let body = serde_json::from_reader(reader.take(length))?;
    let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
    let refusal = state.refusal;
    state.posts.push(Post { at: Instant::now(), head, body, accepted: refusal.is_none() });
    Ok(write!(stream, "HTTP/1.1 {}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", refusal.unwrap_or("200 OK"))?)
}
