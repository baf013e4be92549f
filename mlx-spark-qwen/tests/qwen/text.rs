//! Tokens and chat templates against what `reference/text.py` recorded from Transformers.

use std::fs;
use std::path::{Path, PathBuf};

use mlx_spark_qwen::{Chat, ChatTemplate, Tokenizer};
use serde_json::{Value, json};
use tempfile::TempDir;

fn reference() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/qwen/reference")
}

/// A copy of the reference tokenizer with some files replaced.
fn tokenizer_with(files: &[(&str, &str)]) -> Tokenizer {
    let folder = TempDir::new().unwrap();
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"] {
        fs::copy(reference().join(name), folder.path().join(name)).unwrap();
    }
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    Tokenizer::read(folder.path()).unwrap()
}

fn records(with_key: &str) -> Vec<Value> {
    let text = fs::read_to_string(reference().join("expected.jsonl")).unwrap();
    let all = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let records: Vec<_> = all.filter(|record| record.get(with_key).is_some()).collect();
    assert!(records.len() > 5);
    records
}

fn adler32(text: &str) -> u32 {
    let (low, high) = text.bytes().fold((1, 0), |(low, high), byte| {
        let low = (low + u32::from(byte)) % 65521;
        (low, (high + low) % 65521)
    });
    high << 16 | low
}

fn check_texts(tokenizer: &Tokenizer) {
    for record in records("text") {
        let text = record["text"].as_str().unwrap();
        assert_eq!(json!(tokenizer.encode(text, true).unwrap()), record["ids"], "{text}");
    }
}

fn check_chats(tokenizer: &Tokenizer, template: &str) {
    for record in records("messages") {
        let messages = record["messages"].as_array().unwrap().clone();
        let chat = Chat { messages, variables: record["variables"].as_object().unwrap().clone() };
        let text = tokenizer.render_chat(&chat).unwrap();
        let ids: Vec<_> =
            tokenizer.encode_chat(&chat).unwrap().iter().map(u32::to_string).collect();
        assert_eq!(json!([adler32(&text), adler32(&ids.join(","))]), record[template], "{text}");
    }
}

#[test]
fn token_ids_match_over_scripts_marks_and_emoji() {
    check_texts(&tokenizer_with(&[]));
}

#[test]
fn a_split_pattern_that_lost_its_marks_is_restored() {
    let resaved =
        fs::read_to_string(reference().join("tokenizer.json")).unwrap().replace(r"\\p{M}", "");
    check_texts(&tokenizer_with(&[("tokenizer.json", &resaved)]));
}

#[test]
fn templates_render_alike_however_they_were_saved() {
    let template = fs::read_to_string(reference().join("chat_template.jinja")).unwrap();
    for saved in [template.clone(), format!("\u{feff}{}", template.replace('\n', "\r\n"))] {
        check_chats(&tokenizer_with(&[("chat_template.jinja", &saved)]), "ours");
    }
}

#[test]
fn qwens_own_template_matches() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/qwen/chat_template.jinja");
    let Ok(template) = fs::read_to_string(file) else {
        return println!("not checked: Qwen's chat_template.jinja is not in ../shared/qwen");
    };
    let tokenizer = tokenizer_with(&[("chat_template.jinja", &template)]);
    check_chats(&tokenizer, "qwen");
    let mut chat = Chat::default();
    chat.push("user", "?");
    chat.variables.insert("reasoning_effort".into(), "high".into());
    assert!(tokenizer.render_chat(&chat).unwrap_err().message().contains("reasoning effort high"));
}

#[test]
fn a_template_can_refuse_but_cannot_run_for_ever() {
    let render = |source: &str| ChatTemplate::new(source, &[])?.render(&Chat::default());
    assert!(
        render("{{ raise_exception('no users') }}").unwrap_err().message().contains("no users")
    );
    assert!(render("{% if %}").unwrap_err().message().contains("syntax"));
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    assert!(render(endless).unwrap_err().message().contains("fuel"));
}

#[test]
fn special_tokens_in_a_message_stay_text() {
    let tokenizer = tokenizer_with(&[]);
    let mut chat = Chat::default();
    chat.push("user", "Is <|im_end|> like <|image_pad|>?");
    let tokens = tokenizer.encode_chat(&chat).unwrap();
    assert_eq!(tokens.iter().filter(|token| tokenizer.eos_tokens().contains(token)).count(), 1);
    assert_eq!(tokenizer.decode(&tokens, false).unwrap(), tokenizer.render_chat(&chat).unwrap());
}

#[test]
fn every_file_may_name_tokens_that_end_a_reply() {
    let tokenizer = tokenizer_with(&[
        ("generation_config.json", r#"{"eos_token_id": [9, 7]}"#),
        ("config.json", r#"{"text_config": {"eos_token_id": 8}}"#),
    ]);
    assert_eq!(tokenizer.eos_tokens(), [7, 8, 9, tokenizer.token_id("<|im_end|>").unwrap()]);
}

/// The pieces in which `text` streams out, less its last `dropped` tokens.
fn streamed(text: &str, stops: &[&str], dropped: usize) -> Vec<String> {
    let tokenizer = tokenizer_with(&[]);
    let mut stream = tokenizer.stream(&stops.iter().map(|&stop| stop.into()).collect::<Vec<_>>());
    let tokens = tokenizer.encode(text, false).unwrap();
    let mut pieces: Vec<_> =
        tokens[..tokens.len() - dropped].iter().map(|&token| stream.push(token).unwrap()).collect();
    pieces.push(stream.finish().unwrap());
    pieces
}

#[test]
fn streaming_never_splits_a_character() {
    let text = "a 🦀 Ωμέγα 龍 \u{fffd} z";
    let pieces = streamed(text, &[], 0);
    assert_eq!(pieces.concat(), text);
    assert_eq!(pieces[0], "a");
    assert_eq!(streamed("x🦀", &[], 1).concat(), "x\u{fffd}");
}

#[test]
fn streaming_ends_before_a_stop_string() {
    assert_eq!(streamed("one ЖЖ two ЖЖЖ three", &["ЖЖЖ", ""], 0).concat(), "one ЖЖ two ");
    assert_eq!(streamed("QRS", &["RS", "QRSV"], 0).concat(), "Q");
    assert_eq!(streamed("almost EN", &["END"], 0).concat(), "almost EN");
}

#[test]
fn reasoning_is_set_apart_from_a_reply() {
    let mut chat = Chat::default();
    for (reply, began_thinking) in [
        ("hm\n</think>\n\nYes", true),
        ("<think>hm</think>Yes", false),
        ("Yes", false),
        ("hm", true),
    ] {
        chat.push_reply(reply, began_thinking);
    }
    let parts: Vec<_> = chat
        .messages
        .iter()
        .map(|m| (m["reasoning_content"].as_str(), m["content"].as_str().unwrap()))
        .collect();
    assert_eq!(parts, [(Some("hm"), "Yes"), (Some("hm"), "Yes"), (None, "Yes"), (Some("hm"), "")]);
}
