//! A loopback HTTP server for the tests.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub(super) struct Request {
    pub method: String,
    pub path: String,
    /// By lowercase name.
    pub headers: HashMap<String, String>,
}

impl Request {
    /// The first byte asked for.
    pub(super) fn start(&self) -> usize {
        self.headers.get("range").map_or(0, |range| range["bytes=".len()..range.len() - 1].parse().unwrap())
    }
}

#[derive(Default)]
pub(super) struct Reply {
    pub status: u16,
    pub headers: HashMap<&'static str, String>,
    pub body: Vec<u8>,
    /// Sends only this much of the body.
    pub cut: Option<usize>,
    /// Keeps the connection open until the client gives up.
    pub stall: bool,
}

impl Reply {
    pub(super) fn new(status: u16, body: &[u8]) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    pub(super) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }
}

pub(super) struct Server {
    pub url: String,
    log: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `answer` gets each request, and how many with the same method came before it.
    pub(super) fn new(answer: impl Fn(&Request, usize) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), log: Arc::default() };
        let log = server.log.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(mut request) = read(&stream) else { continue };
                let mut log = log.lock().unwrap();
                // As a proxy, it answers what is sent through the tunnel itself.
                if request.method == "CONNECT" {
                    log.push(request);
                    (&stream).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                    request = read(&stream).unwrap();
                }
                let reply = answer(&request, log.iter().filter(|r| r.method == request.method).count());
                log.push(request.clone());
                // The client may hang up on an answer that it refuses.
                std::thread::spawn(move || write(stream, &request, &reply).ok());
            }
        });
        server
    }

    pub(super) fn requests(&self, method: &str) -> Vec<Request> {
        self.log.lock().unwrap().iter().filter(|request| request.method == method).cloned().collect()
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let mut words = first.split(' ').map(String::from);
    let field = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
    Some(Request { method: words.next()?, path: words.next()?, headers: lines.filter_map(field).collect() })
}

fn write(mut stream: TcpStream, request: &Request, reply: &Reply) -> std::io::Result<()> {
    let Reply { status, headers, body, cut, stall } = reply;
    let fields: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n{fields}\r\n");
    stream.write_all(head.as_bytes())?;
    if request.method == "GET" {
        stream.write_all(&body[..cut.unwrap_or(length).min(length)])?;
    }
    if *stall {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}
