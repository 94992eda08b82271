//! What a client cannot bring about. `python/tests/server` tests the rest, through the official clients.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};

use pollster::block_on;

use super::*;
use crate::device::{Backend, Device};

/// Sends a chat request, and reads until the response has begun.
fn ask(address: SocketAddr, body: &Value) -> (TcpStream, String) {
    let (mut stream, body) = (TcpStream::connect(address).unwrap(), body.to_string());
    let head = "POST /v1/chat/completions HTTP/1.0\r\nHost: localhost\r\nContent-Length";
    write!(stream, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    (stream, String::from_utf8_lossy(&status[9..]).into_owned())
}

fn rest_of(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text.split_once("\r\n\r\n").unwrap().1.to_owned()
}

#[test]
fn a_lost_device_fails_the_requests_in_flight_and_is_opened_again() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama/tied");
    let chat: Value = serde_json::from_slice(&std::fs::read(format!("{folder}/chat.json")).unwrap()).unwrap();
    let messages = json!([{ "role": "user", "content": chat["prompt"] }]);
    for (backend, is_busy) in [(Backend::Cpu, false), (Backend::Cpu, true), (Backend::Gpu, true)] {
        let options = DeviceOptions::default().backend(backend);
        let device = block_on(Device::new(&options)).unwrap();
        let model = block_on(Model::load(&device, folder, &Default::default())).unwrap();
        let guard = Guard { is_local: true, key: None, origins: Vec::new() };
        let server = Server {
            models: vec![("tiny".into(), model)],
            device: options,
            batch_size: 1,
            guard,
            on_note: |_| (),
        };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let stops = Arc::new(AtomicBool::new(false));
        let should_stop = stops.clone();
        let running =
            std::thread::spawn(move || server.run(listener, move || should_stop.load(Ordering::Relaxed)));

        // So many answers, which cannot end by themselves, last far longer than the next line takes.
        let endless = json!({ "messages": messages, "stream": true, "n": 64, "logit_bias": { "9": 100 } });
        let in_flight = is_busy.then(|| ask(address, &endless));
        device.destroy();
        if let Some((stream, status)) = in_flight {
            let events = rest_of(stream);
            assert!(
                status == "200" && events.contains("device-lost") && !events.contains("[DONE]"),
                "{events}"
            );
        }

        let (stream, status) = ask(address, &json!({ "messages": messages, "max_tokens": 12 }));
        let answer: Value = serde_json::from_str(&rest_of(stream)).unwrap();
        assert_eq!((&*status, &answer["choices"][0]["message"]["content"]), ("200", &chat["text"]));
        stops.store(true, Ordering::Relaxed);
        running.join().unwrap().unwrap();
    }
}
