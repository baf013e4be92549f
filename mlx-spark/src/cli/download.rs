//! `download`: fetch a model from the Hugging Face Hub into the cache that its own clients use.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mlx_spark_io::{sha256_file, write_atomic};
use mlx_spark_qwen::hub::{CachedRepo, is_plain_path};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};

use super::output::{self, Bytes};
use super::{Context, Outcome, fail};

/// What a model folder needs. Pickles and code are never fetched.
const WANTED_ENDINGS: [&str; 6] = [".safetensors", ".json", ".jinja", ".txt", ".md", "LICENSE"];

#[derive(clap::Args)]
pub struct Args {
    /// The hub name, OWNER/MODEL
    name: String,
    /// The branch, tag or commit to fetch
    #[arg(long, default_value = "main")]
    revision: String,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
    size: u64,
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl Entry {
    /// The SHA-256 of a large file, or git's name for a small one.
    fn blob_name(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |lfs| &lfs.oid)
    }
}

pub fn run(args: Args) -> Outcome {
    let Args { name, revision, json } = args;
    let repo = CachedRepo::new(&name)?;
    if !is_plain_path(&revision) {
        return fail(format!("'{revision}' is not the name of a branch, tag or commit"));
    }
    let hub = Hub::from_environment(&name);
    let commit = hub.api::<Revision>(&format!("revision/{}", revision.replace('/', "%2F")))?.sha;
    let files = hub.model_files(&commit)?;

    let snapshot = repo.snapshot(&commit);
    let blobs = repo.blobs();
    fs::create_dir_all(&blobs).context(blobs.display())?;
    let missing: Vec<_> =
        files.iter().filter(|file| !blobs.join(file.blob_name()).exists()).collect();
    let remaining = |file: &&Entry| {
        file.size.saturating_sub(partial_path(&blobs, file).metadata().map_or(0, |part| part.len()))
    };
    let needed = missing.iter().map(remaining).fold(0, u64::saturating_add);
    mlx_spark_io::require_space(&blobs, needed)?;

    output::note!("{name} at {commit}: {} files, {} to fetch", files.len(), Bytes(needed));
    let progress = output::byte_progress("Downloading", needed);
    for file in missing {
        hub.fetch(&commit, file, &blobs, &progress)?;
    }
    progress.finish_and_clear();

    // The snapshot appears only now, so an interrupted download never looks like a model.
    fs::create_dir_all(&snapshot).context(snapshot.display())?;
    for file in &files {
        let link = snapshot.join(&file.path);
        if link.symlink_metadata().is_err() {
            let target = Path::new("../../blobs").join(file.blob_name());
            std::os::unix::fs::symlink(target, &link).context(link.display())?;
        }
    }
    if revision != commit {
        let reference = repo.reference(&revision);
        reference.parent().map_or(Ok(()), fs::create_dir_all).context(reference.display())?;
        write_atomic(&reference, commit.as_bytes())?;
    }
    if json {
        output::json(&json!({
            "model": name, "revision": revision, "commit": commit,
            "path": snapshot.to_string_lossy(),
        }))
    } else {
        output::line(snapshot.display())
    }
}

fn partial_path(blobs: &Path, file: &Entry) -> PathBuf {
    blobs.join(format!("{}.incomplete", file.blob_name()))
}

/// One repository on the hub.
struct Hub<'a> {
    agent: ureq::Agent,
    endpoint: String,
    token: Option<String>,
    name: &'a str,
}

impl<'a> Hub<'a> {
    fn from_environment(name: &'a str) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        #[expect(
            deprecated,
            reason = "the provider that has post-quantum keys is minutes of C to build"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .build();
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_per_read(Some(Duration::from_secs(60)))
            .user_agent(concat!("mlx-spark/", env!("CARGO_PKG_VERSION")));
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Self {
            agent: config.build().new_agent(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            token: variable("HF_TOKEN"),
            name,
        }
    }

    /// Requests the bytes of `path` from `start` on.
    fn get(&self, path: &str, start: u64) -> Outcome<Response<ureq::Body>> {
        let url = format!("{}/{path}", self.endpoint);
        let mut request = self.agent.get(&url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("Range", format!("bytes={start}-"));
        }
        let response = request.call().context(format!("cannot reach {url}"))?;
        match response.status().as_u16() {
            200 | 206 => Ok(response),
            status @ (401 | 403 | 404) => fail(format!(
                "the hub answered {status} for {url}; check the name and the revision, \
                 and set HF_TOKEN if the model is gated or private"
            )),
            status => fail(format!("the hub answered {status} for {url}; try again later")),
        }
    }

    fn api<T: DeserializeOwned>(&self, query: &str) -> Outcome<T> {
        let mut response = self.get(&format!("api/models/{}/{query}", self.name), 0)?;
        let text = response.body_mut().read_to_string().context("the hub's answer broke off")?;
        serde_json::from_str(&text).context("the hub's answer is not what its API describes")
    }

    /// The files to fetch. Their names and hashes become paths, so they are checked.
    fn model_files(&self, commit: &str) -> Outcome<Vec<Entry>> {
        let is_hash = |text: &str| text.len() >= 40 && text.bytes().all(|b| b.is_ascii_hexdigit());
        if !is_hash(commit) {
            return fail(format!("the hub gave '{commit}' as a commit"));
        }
        let mut files: Vec<Entry> = self.api(&format!("tree/{commit}"))?;
        files.retain(|file| {
            file.r#type == "file" && WANTED_ENDINGS.iter().any(|e| file.path.ends_with(e))
        });
        let unsafe_name = |file: &&Entry| {
            file.path.contains('/') || !is_plain_path(&file.path) || !is_hash(file.blob_name())
        };
        if let Some(file) = files.iter().find(unsafe_name) {
            return fail(format!(
                "the hub lists a file with an unsafe name or hash: {:?}",
                file.path
            ));
        }
        if !files.iter().any(|file| file.path.ends_with(".safetensors")) {
            return fail(format!(
                "{} has no safetensors weights, the only kind that loads",
                self.name
            ));
        }
        Ok(files)
    }

    /// Fetches one file into `blobs`, continuing an earlier attempt.
    fn fetch(
        &self,
        commit: &str,
        file: &Entry,
        blobs: &Path,
        progress: &indicatif::ProgressBar,
    ) -> Outcome {
        let partial = partial_path(blobs, file);
        let mut out =
            File::options().create(true).append(true).open(&partial).context(partial.display())?;
        out.try_lock().context(format!("another download is writing {}", file.path))?;
        let start = out.seek(io::SeekFrom::End(0)).context(partial.display())?;
        if start < file.size {
            let path = format!("{}/resolve/{commit}/{}", self.name, file.path);
            let response = self.get(&path, start)?;
            if response.status() != StatusCode::PARTIAL_CONTENT {
                out.set_len(0).context(partial.display())?;
            }
            let mut body =
                progress.wrap_read(io::Read::take(response.into_body().into_reader(), file.size));
            io::copy(&mut body, &mut out)
                .context(format!("{} broke off; run the command again to continue", file.path))?;
        }
        out.sync_all().context(partial.display())?;
        let intact = out.metadata().context(partial.display())?.len() == file.size
            && match &file.lfs {
                Some(lfs) => sha256_file(&partial)? == lfs.oid,
                None => true,
            };
        if !intact {
            fs::remove_file(&partial).context(partial.display())?;
            return fail(format!(
                "{} does not have the size and hash that the hub lists; try again",
                file.path
            ));
        }
        fs::rename(&partial, blobs.join(file.blob_name())).context(partial.display())
    }
}
