//! A model folder's tokenizer, with its chat template and the tokens that end a reply.

use std::path::Path;

use mlx_spark_array::Result;
use serde_json::Value;
use tokenizers::{DecodeOptions, EncodeOptions};

use super::{Chat, ChatTemplate, TextStream};
use crate::error::{invalid, invalid_file};
use crate::json::{Fields, read_optional_object, read_text};
use crate::media::Media;

/// A Unicode noncharacter, reserved for a program's own use. It marks where a message's text is
/// cut, so that a special token spelled out in it is not recognised.
const CUT: char = '\u{fdd0}';

/// Turns text into tokens and back. Cloning is cheap.
#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    template: Option<ChatTemplate>,
    eos_tokens: Vec<u32>,
    special_tokens: Vec<String>,
}

impl Tokenizer {
    /// Reads `tokenizer.json` and the files beside it.
    pub fn read(folder: &Path) -> Result<Self> {
        let settings_file = folder.join("tokenizer_config.json");
        let settings = read_optional_object(&settings_file)?;
        let settings = Fields::new(&settings_file, &settings);
        let inner =
            read_pipeline(&folder.join("tokenizer.json"), settings.text("pretokenize_regex")?)?;

        let named_tokens: Vec<_> = ["bos_token", "eos_token", "unk_token", "pad_token"]
            .into_iter()
            .filter_map(|name| Some((name, token_text(settings.get(name)?)?.to_owned())))
            .collect();
        let template = template_source(folder, &settings)?
            .map(|source| ChatTemplate::new(&source, &named_tokens))
            .transpose()?;

        let mut eos_tokens = Vec::new();
        eos_tokens.extend(
            settings.get("eos_token").and_then(token_text).and_then(|t| inner.token_to_id(t)),
        );
        for file in ["generation_config.json", "config.json"].map(|name| folder.join(name)) {
            let json = read_optional_object(&file)?;
            let root = Fields::new(&file, &json);
            for fields in root.object("text_config")?.iter().chain([&root]) {
                eos_tokens.extend(fields.wholes("eos_token_id")?);
            }
        }
        eos_tokens.sort_unstable();
        eos_tokens.dedup();
        Ok(Self { special_tokens: special_tokens(&inner), inner, template, eos_tokens })
    }

    /// The tokens of `text`. Special tokens that it spells out are recognised; with
    /// `add_special_tokens`, those that the tokenizer puts around every text are added.
    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let options = EncodeOptions::default()
            .with_add_special_tokens(add_special_tokens)
            .without_padding()
            .without_truncation();
        let encodings = self.inner.encode(text, &options).wait().map_err(tokenizer_error)?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    /// The text of `tokens`. An id that has no text is skipped.
    pub fn decode(&self, tokens: &[u32], skip_special_tokens: bool) -> Result<String> {
        let options = DecodeOptions::default().with_skip_special_tokens(skip_special_tokens);
        self.inner.decode(tokens, &options).map_err(tokenizer_error)
    }

    /// A decoder for a reply that arrives a token at a time and ends before any of `stops`.
    pub fn stream(&self, stops: &[String]) -> TextStream {
        TextStream::new(self.inner.clone(), stops)
    }

    /// The id of the token whose text is exactly `token`.
    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    /// Every token that any of the folder's files says ends a reply.
    pub fn eos_tokens(&self) -> &[u32] {
        &self.eos_tokens
    }

    /// Whether the folder has a chat template.
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    /// The text that the chat template makes of `chat`.
    pub fn render_chat(&self, chat: &Chat) -> Result<String> {
        self.template
            .as_ref()
            .ok_or_else(|| invalid("this model has no chat template"))?
            .render(chat)
    }

    /// The tokens of `chat`. Only the template can produce special tokens: one that a message
    /// spells out stays text, so a quoted `<|im_end|>` cannot end its turn.
    pub fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>> {
        self.encode_chat_with_media(chat, &Media::default())
    }

    /// As [`Self::encode_chat`], with each placeholder expanded to the pad tokens of its item.
    pub fn encode_chat_with_media(&self, chat: &Chat, media: &Media) -> Result<Vec<u32>> {
        let mut guarded = chat.clone();
        guarded.messages.iter_mut().for_each(|message| self.cut_special_tokens(message));
        let text = media.expand(self.render_chat(&guarded)?)?;
        if guarded.messages == chat.messages {
            return self.encode(&text, false);
        }
        let pieces: Result<Vec<_>> =
            text.split(CUT).map(|piece| self.encode(piece, false)).collect();
        Ok(pieces?.concat())
    }

    fn cut_special_tokens(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                for token in &self.special_tokens {
                    if let Some((second, _)) = token.char_indices().nth(1)
                        && text.contains(token)
                    {
                        *text = text.replace(
                            token,
                            &format!("{}{CUT}{}", &token[..second], &token[second..]),
                        );
                    }
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.cut_special_tokens(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.cut_special_tokens(item)),
            _ => {}
        }
    }
}

pub(super) fn tokenizer_error(error: tokenizers::Error) -> mlx_spark_array::Error {
    invalid(format!("the tokenizer failed: {error}"))
}

/// Re-saving Qwen's tokenizer can replace its split pattern with an older one that treats
/// combining marks differently, so the pattern in `tokenizer_config.json` wins.
fn read_pipeline(file: &Path, split_pattern: Option<&str>) -> Result<tokenizers::Tokenizer> {
    let mut text = read_text(file)?;
    if let Some(pattern) = split_pattern.map(Value::from)
        && !text.contains(&pattern.to_string())
    {
        let mut json: Value =
            serde_json::from_str(&text).map_err(|e| invalid_file(file, e.to_string()))?;
        if let Some(stored) = json.pointer_mut("/pre_tokenizer/pretokenizers/0/pattern/Regex") {
            *stored = pattern;
            text = json.to_string();
        }
    }
    tokenizers::from_str(&text).map_err(|error| invalid_file(file, error.to_string()))
}

fn special_tokens(tokenizer: &tokenizers::Tokenizer) -> Vec<String> {
    let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
    added.filter(|(_, token)| token.special).map(|(_, token)| token.content).collect()
}

/// A token is written as its text, or as an object that holds it.
fn token_text(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

fn template_source(folder: &Path, settings: &Fields) -> Result<Option<String>> {
    let file = folder.join("chat_template.jinja");
    if file.exists() {
        return read_text(&file).map(Some);
    }
    settings.typed("chat_template", "a template, or a list with one named \"default\"", |value| {
        let template = match value {
            Value::Array(named) => {
                &named.iter().find(|entry| entry["name"] == "default")?["template"]
            }
            _ => value,
        };
        template.as_str().map(str::to_owned)
    })
}
