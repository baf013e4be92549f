//! `download`, against a stand-in for the hub on this machine.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{Run, command};
use crate::fixture::Fixture;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves the model `team/tiny`, and keeps the cache that it is downloaded into.
struct Hub {
    endpoint: String,
    cache: TempDir,
    behaviour: Arc<Mutex<Behaviour>>,
}

#[derive(Default)]
struct Behaviour {
    listing: Value,
    /// Ends the next transfer of the weights after this many bytes.
    break_after: Option<usize>,
    /// Each request's path and first byte.
    requests: Vec<(String, usize)>,
}

impl Hub {
    fn start() -> Self {
        let model = Fixture::new("llama");
        let entry = |name: &str| {
            let file = model.path().join(name);
            let hash = mlx_spark::io::sha256_file(&file).unwrap();
            let size = file.metadata().unwrap().len();
            json!({"type": "file", "path": name, "size": size, "oid": COMMIT, "lfs": {"oid": hash}})
        };
        let code = json!({"type": "file", "path": "modeling.py", "size": 1, "oid": COMMIT});
        let listing = json!([entry("config.json"), entry("model.safetensors"), code]);
        let behaviour = Arc::new(Mutex::new(Behaviour { listing, ..Behaviour::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let shared = behaviour.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let response = shared.lock().unwrap().respond(&head, &model);
                let _ = stream.write_all(&response);
            }
        });
        Self { endpoint, cache: TempDir::new().unwrap(), behaviour }
    }

    fn run(&self, line: &str) -> Run {
        let mut command = command(line, &[]);
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HUB_CACHE", self.cache.path());
        Run::of(command.env("NO_PROXY", "127.0.0.1").env_remove("HF_TOKEN"), "")
    }
}

impl Behaviour {
    fn respond(&mut self, head: &[String], model: &Fixture) -> Vec<u8> {
        let path = head[0].split(' ').nth(1).unwrap();
        let start = head.iter().find_map(|line| {
            line.strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok()
        });
        self.requests.push((path.to_owned(), start.unwrap_or(0)));
        let body = match path.replace(COMMIT, "COMMIT").rsplit_once('/').unwrap() {
            ("/api/models/team/tiny/revision", "main" | "v1" | "COMMIT") => {
                json!({"sha": COMMIT}).to_string().into_bytes()
            }
            ("/api/models/team/tiny/tree", "COMMIT") => self.listing.to_string().into_bytes(),
            ("/team/tiny/resolve/COMMIT", name) => {
                fs::read(model.path().join(name)).unwrap().split_off(start.unwrap_or(0))
            }
            _ => return b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".to_vec(),
        };
        let status = if start.is_some() { "206 Partial Content" } else { "200 OK" };
        let head = format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let sent =
            self.break_after.take_if(|_| path.ends_with(".safetensors")).unwrap_or(body.len());
        [head.as_bytes(), &body[..sent]].concat()
    }
}

#[test]
fn a_broken_download_resumes_and_records_its_commit() {
    let hub = Hub::start();
    hub.behaviour.lock().unwrap().break_after = Some(100_000);
    hub.run("download team/tiny --revision v1").fails_with("run the command again");
    hub.run("inspect --model team/tiny").fails_with("mlx-spark download team/tiny");

    assert_eq!(hub.run("download team/tiny --revision v1 --json").json()["commit"], COMMIT);
    let requests = std::mem::take(&mut hub.behaviour.lock().unwrap().requests);
    assert_eq!(
        requests.last().unwrap(),
        &(format!("/team/tiny/resolve/{COMMIT}/model.safetensors"), 100_000)
    );
    assert_eq!(
        fs::read_to_string(hub.cache.path().join("models--team--tiny/refs/v1")).unwrap(),
        COMMIT
    );
    for name in ["team/tiny", "team/tiny@v1", &format!("team/tiny@{COMMIT}")] {
        hub.run(&format!("inspect --model {name}")).text();
    }
    hub.run("inspect --model team/tiny@v2").fails_with("--revision v2");

    assert!(hub.run("download team/tiny").text().trim_end().ends_with(COMMIT));
    assert!(
        hub.behaviour.lock().unwrap().requests.iter().all(|(path, _)| path.starts_with("/api/"))
    );
}

#[test]
fn what_cannot_be_trusted_or_stored_is_refused() {
    let hub = Hub::start();
    hub.run("download team/other").fails_with("404");
    hub.run("download ../tiny").fails_with("OWNER/MODEL");
    hub.run("download team/tiny --revision ../../x").fails_with("not the name of a branch");
    let honest = hub.behaviour.lock().unwrap().listing.clone();
    for (key, value, cause) in [
        ("size", json!(1u64 << 60), "GB free"),
        ("path", json!("../model.safetensors"), "unsafe name"),
        ("lfs", json!({"oid": "f".repeat(64)}), "size and hash"),
    ] {
        let mut listing = honest.clone();
        listing[1][key] = value;
        hub.behaviour.lock().unwrap().listing = listing;
        hub.run("download team/tiny").fails_with(cause);
        assert!(!hub.cache.path().join("models--team--tiny/snapshots").exists());
    }
}
