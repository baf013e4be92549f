//! The command, run as its users run it.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use mlx_spark::Device;
use serde_json::Value;

use crate::fixture::*;

pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// The command with the words of `line`, each `{}` among them standing for the next of `values`.
pub fn command(line: &str, values: &[&dyn AsRef<Path>]) -> Command {
    let mut values = values.iter().map(|value| value.as_ref());
    let mut command = Command::new(env!("CARGO_BIN_EXE_mlx-spark"));
    command.args(
        line.split(' ')
            .map(|word| if word == "{}" { values.next().unwrap() } else { Path::new(word) }),
    );
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

impl Run {
    pub fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        assert!(
            matches!(self.status, Some(1 | 2)) && self.stdout.is_empty(),
            "{:?}: {}",
            self.status,
            self.stderr
        );
        assert!(self.stderr.contains(cause), "{}", self.stderr);
    }
}

pub fn run(line: &str, values: &[&dyn AsRef<Path>]) -> Run {
    Run::of(&mut command(line, values), "")
}

fn on_cpu() -> bool {
    mlx_spark::init().unwrap();
    Device::current() == Device::Cpu
}

#[test]
fn the_demo_learns_its_text_and_the_model_says_the_same_on_this_device() {
    let scratch = tempfile::tempdir().unwrap();
    let model = scratch.path().join("new/demo");
    let demo = run("demo --device cpu --json --output {}", &[&model]).json();
    let losses: Vec<f64> = serde_json::from_value(demo["losses"].clone()).unwrap();
    assert!(losses[0] > 5.0 && losses[losses.len() - 1] < 0.1, "{losses:?}");
    let story = include_str!("../../src/cli/demo/story.txt");
    assert_eq!(demo["text"], story.trim_end());
    assert!(
        demo["quantized_bytes"].as_u64().unwrap() * 5 < demo["trained_bytes"].as_u64().unwrap()
    );

    let continued = run("generate --model {} --prompt {}", &[&model, &"The keeper"]).text();
    assert_eq!(format!("The keeper{continued}"), story);
    run("generate --model {} --prompt -", &[&model]).fails_with("the prompt is empty");
    let stopped = Run::of(
        &mut command("generate --model {} --prompt - --stop dusk --json", &[&model]),
        "\u{feff}The keeper",
    )
    .json();
    assert_eq!(
        (&stopped["text"], &stopped["finish_reason"]),
        (&" of the lighthouse climbs ninety steps at ".into(), &"stop".into())
    );

    // The demo trains the MTP layer too, so most of its guesses are right.
    let guessed = run(
        "generate --model {} --prompt {} --draft mtp --num-draft-tokens 1 -m 40 --json",
        &[&model, &"The keeper"],
    )
    .json();
    assert!(continued.starts_with(guessed["text"].as_str().unwrap()));
    assert!(guessed["accepted_tokens"].as_u64().unwrap() >= 17, "{guessed}");

    run("demo --output {}", &[&model]).fails_with("demo");
    assert!(model.join("model.safetensors").exists());
}

#[test]
fn weights_that_overflow_a_dtype_are_refused_by_generate_and_convert() {
    use mlx_spark::io::safetensors::{self, File, Metadata};

    let (fixture, scratch) = (Fixture::new("llama").with_tokenizer(), tempfile::tempdir().unwrap());
    let path = fixture.path().join("model.safetensors");
    let mut tensors = File::open(&path).unwrap().load_all().unwrap();
    *tensors.get_mut("model.norm.weight").unwrap() *= 1e6;
    safetensors::save(&path, &tensors, &Metadata::new()).unwrap();
    let (model, converted) = (fixture.path(), scratch.path().join("half"));
    run("generate --model {} --prompt a --ignore-chat-template --dtype float16", &[&model])
        .fails_with("not finite");
    run("convert --model {} --mlx-path {} --dtype float16", &[&model, &converted])
        .fails_with("not finite");
    assert!(!converted.exists());
}

#[test]
fn a_requested_folder_is_written_even_if_nobody_reads_the_output() {
    let scratch = tempfile::tempdir().unwrap();
    let model = scratch.path().join("demo");
    let mut demo = command("demo --device cpu --iters 2 --output {}", &[&model]).spawn().unwrap();
    drop((demo.stdout.take(), demo.stderr.take()));
    assert!(demo.wait().unwrap().success() && model.join("model.safetensors").exists());

    let here = scratch.path().join("here");
    std::fs::create_dir(&here).unwrap();
    Run::of(command("demo --output .", &[]).current_dir(here), "")
        .fails_with("is the current folder");
}

#[test]
fn smollm2_gives_the_greedy_reply_of_transformers() {
    const NAME: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
    if mlx_spark::qwen::hub::locate(NAME).is_err() {
        run("download {}", &[&NAME]).text();
    }
    // The simulator would take minutes over 135 million weights.
    let line = "generate --device cpu --model {} --prompt {} --temp 0 --dtype float32";
    assert_eq!(
        run(line, &[&NAME, &"What is the capital of France?"]).text(),
        "The capital of France is Paris.\n"
    );
}

#[test]
fn convert_keeps_every_part_and_perplexity_measures_the_loss() {
    let fixture = Fixture::new("qwen3_5-0").with_tokenizer();
    let scratch = tempfile::tempdir().unwrap();
    let [plain, eight, four, data] =
        ["plain", "8", "4", "data.jsonl"].map(|name| scratch.path().join(name));
    run("convert --hf-path {} --mlx-path {} --dtype float32", &[&fixture.path(), &plain]).text();
    run("convert --model {} --mlx-path {} -q --q-bits 8", &[&fixture.path(), &eight]).text();
    let report =
        run("convert --model {} --mlx-path {} -q --q-bits 4 --json", &[&fixture.path(), &four])
            .json();
    assert!(
        report["left_alone"]
            .as_array()
            .unwrap()
            .contains(&"language_model.model.layers.0.linear_attn.in_proj_a".into())
    );

    let parts = |model: &Path| run("inspect --json --model {}", &[&model]).json()["parts"].take();
    let (before, after) = (parts(fixture.path()), parts(&four));
    assert!(
        ["language", "vision", "mtp"]
            .iter()
            .all(|part| before[part]["parameters"] == after[part]["parameters"])
    );
    assert_eq!(before["vision"], after["vision"]);
    assert_eq!(report["bytes"], after["total"]["bytes"]);

    std::fs::write(
        &data,
        "\u{feff}{\"text\": \"Seven ships came home at dusk.\", \"id\": 1}\r\n\r\n",
    )
    .unwrap();
    let [plain_kl, eight_kl, four_kl] = [&plain, &eight, &four].map(|model| {
        let line = "perplexity --json --dtype float32 --model {} --baseline {} --data {}";
        run(line, &[model, &fixture.path(), &data]).json()["kl"].as_f64().unwrap()
    });
    assert!(
        plain_kl.abs() < 1e-6 && eight_kl > 1e-6 && 20.0 * eight_kl < four_kl && four_kl < 1.0,
        "{plain_kl} {eight_kl} {four_kl}"
    );

    run("convert --model {} --mlx-path {} -q", &[&fixture.path(), &four]).fails_with("exists");
    run("convert --model {} --mlx-path {} -q", &[&four, &scratch.path().join("again")])
        .fails_with("already quantized");
    std::fs::write(&data, "{\"text\": \"ok\"}\n{\"txt\": 1}").unwrap();
    run("perplexity --model {} --data {}", &[&four, &data]).fails_with("data.jsonl, line 2");
}

#[test]
fn perplexity_is_the_mean_of_the_log_probabilities_of_generation() {
    let fixture = Fixture::new("llama").with_tokenizer();
    let file = fixture.path().join("text.txt");
    let line = "generate --json --dtype float32 --ignore-chat-template -m 1 --model {} --prompt {}";
    let replies = ["a", "b", "c", "d", "e", "f", "g", "h"]
        .into_iter()
        .map(|prompt| (prompt, run(line, &[&fixture.path(), &prompt]).json()));
    let tokenizer = mlx_spark::qwen::Tokenizer::read(fixture.path()).unwrap();
    let mut texts = replies
        .map(|(prompt, reply)| (format!("{prompt}{}", reply["text"].as_str().unwrap()), reply));
    let (text, reply) = texts
        .find(|(text, reply)| {
            tokenizer
                .encode(text, true)
                .unwrap()
                .get(1..)
                .is_some_and(|rest| reply["tokens"] == Value::from(rest))
        })
        .unwrap();
    std::fs::write(&file, text).unwrap();
    let scored =
        run("perplexity --json --dtype float32 --model {} --data {}", &[&fixture.path(), &file])
            .json();
    assert!(
        (scored["nll"].as_f64().unwrap() + reply["logprobs"][0].as_f64().unwrap()).abs() < 1e-4
    );
}

#[test]
fn bench_reports_speeds_without_a_tokenizer() {
    let fixture = Fixture::new("qwen3");
    let report =
        run("bench --json -p 8 -g 3 -b 2 -n 2 --q-bits 4 --model {}", &[&fixture.path()]).json();
    for key in ["prefill_tps", "decode_tps", "load_seconds", "peak_bytes"] {
        assert!(report[key].as_f64().unwrap() > 0.0, "{key}");
    }
    assert_eq!(
        (&report["q_bits"], &report["copied_bytes"], &report["composed_fast_ops"]),
        (&4.into(), &0.into(), &0.into())
    );
    assert_eq!(report["samples"]["decode_tps"].as_array().unwrap().len(), 2);
}

#[test]
fn doctor_tries_the_devices() {
    let findings = run("doctor --json", &[]).json();
    assert_eq!(findings["cpu"]["status"], "works");
    assert!(on_cpu() || findings["gpu"]["status"] == "works", "{findings}");
}

#[test]
fn saved_state_spares_the_prompt() {
    let fixture = Fixture::new("qwen3").with_tokenizer();
    let (model, state) = (fixture.path(), fixture.path().join("state.safetensors"));
    let first = run(
        "generate --json -m 3 --dtype float32 -p Hello --model {} --save-prompt-cache {}",
        &[&model, &state],
    )
    .json();
    let again = run(
        "generate --json -m 3 --dtype float32 -p Hello --model {} --prompt-cache-file {}",
        &[&model, &state],
    )
    .json();
    assert_eq!((&again["tokens"], &again["prompt_tokens"]), (&first["tokens"], &1.into()));
    run("generate -p Hello --model {} --prompt-cache-file {}", &[&model, &state])
        .fails_with("another dtype");
}

#[test]
fn chat_keeps_its_turns_and_survives_ctrl_c() {
    let fixture = Fixture::new("qwen3").with_tokenizer();
    let talk = Run::of(
        &mut command("chat -m 2 --no-thinking --model {}", &[&fixture.path()]),
        "Hi\r\n\none\\\ntwo\nq\nunread\n",
    );
    let closings: Vec<_> = talk.stderr.lines().filter(|line| line.starts_with("Prompt:")).collect();
    assert!(
        closings.len() == 2 && !closings[0].contains("reused") && closings[1].contains("reused"),
        "{}",
        talk.stderr
    );

    // With no token to end it and no limit near, only the signal can stop this reply.
    let settings = fixture.path().join("tokenizer_config.json");
    let mut config: Value = mlx_spark::io::read_json(&settings).unwrap();
    config.as_object_mut().unwrap().remove("eos_token").unwrap();
    std::fs::write(settings, config.to_string()).unwrap();
    fixture.edit_config(|config| config["max_position_embeddings"] = 1_000_000.into());
    let mut child = command("chat -m -1 --model {}", &[&fixture.path()]).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"Go on\n").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    drop(child.stdin.take());
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && stderr.contains("Prompt:") && !stderr.contains("cut off"),
        "{stderr}"
    );
}

#[test]
fn mistakes_are_named_before_anything_is_printed() {
    let fixture = Fixture::new("llama").with_tokenizer();
    fixture.edit_config(|config| config["max_position_embeddings"] = 64.into());
    for (flags, cause) in [
        ("-p Hi --temp -1", "the temperature must be from 0"),
        ("-p Hi --top-p nan", "top-p must be"),
        ("-p Hi --dtype int8", "possible values"),
        ("-p Hi --device tpu", "tpu"),
        ("-p Hi --draft mtp", "no MTP layer"),
        ("-p Hi --extra-eos-token nonsense", "not a single token"),
        ("-p Hi --chat-template-config [1]", "not a JSON object"),
        ("-p Hi --tools nowhere.json", "nowhere.json"),
        ("-p Hi --image cat.png", "no vision tower"),
        ("-p Hi --save-prompt-cache nowhere/state", "does not exist"),
        (&format!("-p {}", "7".repeat(64)), "the model's context holds 64"),
    ] {
        run(&format!("generate --model {{}} {flags}"), &[&fixture.path()]).fails_with(cause);
    }
    run("generate -p Hi --model ./no/such/folder", &[])
        .fails_with("./no/such/folder does not exist");
}
