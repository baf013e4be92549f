//! A checkpoint's Jinja chat template, rendered as Transformers renders it.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind};
use mlx_spark_array::Result;
use serde_json::{Map, Value, json};

use crate::error::invalid;

/// Templates come with untrusted model files; this bounds the instructions that one may run.
/// Qwen's takes about 200 a message.
const FUEL: u64 = 5_000_000;
const NAME: &str = "chat template";

/// A conversation, and the settings that a template reads.
#[derive(Clone, Debug, Default)]
pub struct Chat {
    /// Objects with a `role` and a `content`, and whatever else the template knows.
    pub messages: Vec<Value>,
    /// Further variables of the template, such as `tools` and `enable_thinking`.
    /// `add_generation_prompt` is true unless it is set here.
    pub variables: Map<String, Value>,
}

impl Chat {
    /// Appends a message.
    pub fn push(&mut self, role: &str, content: impl Into<Value>) {
        self.messages.push(json!({"role": role, "content": content.into()}));
    }

    /// Appends the model's own reply, with its reasoning set apart as templates expect.
    /// `began_thinking` says that the prompt had already opened the reasoning with `<think>`.
    pub fn push_reply(&mut self, reply: &str, began_thinking: bool) {
        let Some(reply) =
            reply.trim_start().strip_prefix("<think>").or(began_thinking.then_some(reply))
        else {
            return self.push("assistant", reply);
        };
        let (reasoning, content) = reply.split_once("</think>").unwrap_or((reply, ""));
        let (reasoning, content) = (reasoning.trim(), content.trim_start());
        self.messages
            .push(json!({"role": "assistant", "content": content, "reasoning_content": reasoning}));
    }
}

/// A compiled chat template.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// Compiles `source`. `tokens` are variables such as `eos_token`, with their text.
    pub fn new(source: &str, tokens: &[(&'static str, String)]) -> Result<Self> {
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        let mut environment = Environment::new();
        environment.set_syntax(syntax.map_err(template_error)?);
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", to_json);
        environment.add_function("raise_exception", |message: String| -> Result<String, _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        for (name, text) in tokens {
            environment.add_global(*name, text.as_str());
        }
        // Jinja reads every line ending in a template as "\n".
        environment
            .add_template_owned(NAME, source.replace("\r\n", "\n"))
            .map_err(template_error)?;
        Ok(Self { environment })
    }

    /// The text of `chat`, ready for the tokenizer.
    pub fn render(&self, chat: &Chat) -> Result<String> {
        let mut context = json!({
            "messages": chat.messages, "add_generation_prompt": true, "tools": null, "documents": null,
        });
        for (name, value) in &chat.variables {
            context[name] = value.clone();
        }
        let template = self.environment.get_template(NAME).map_err(template_error)?;
        template.render(Serde(&context)).map_err(template_error)
    }
}

fn template_error(error: minijinja::Error) -> mlx_spark_array::Error {
    invalid(format!("the chat template failed: {error}"))
}

/// Python's `json.dumps`: keys in order, and neither HTML nor non-ASCII text escaped.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let refuse = |message: String| minijinja::Error::new(ErrorKind::InvalidOperation, message);
    let indent = options.get::<Option<u8>>("indent")?.map(|width| " ".repeat(width.into()));
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(refuse("tojson(ensure_ascii=true) is not implemented".into()));
    }
    options.assert_all_used()?;
    let value = serde_json::to_value(value).map_err(|error| refuse(error.to_string()))?;
    Ok(dumps(&value, indent.as_deref()))
}

fn dumps(value: &Value, indent: Option<&str>) -> String {
    let enclose = |open: char, items: Vec<String>, close: char| match indent {
        Some(indent) if !items.is_empty() => {
            // Strings hold only escaped line breaks, so each real one starts a line to indent.
            let lines = format!("\n{}", items.join(",\n")).replace('\n', &format!("\n{indent}"));
            format!("{open}{lines}\n{close}")
        }
        _ => format!("{open}{}{close}", items.join(", ")),
    };
    match value {
        Value::Array(items) => {
            enclose('[', items.iter().map(|item| dumps(item, indent)).collect(), ']')
        }
        Value::Object(map) => {
            let entry =
                |(key, item): (&String, _)| format!("{}: {}", json!(key), dumps(item, indent));
            enclose('{', map.iter().map(entry).collect(), '}')
        }
        _ => value
            .as_f64()
            .filter(|_| value.is_f64())
            .map_or_else(|| value.to_string(), python_float),
    }
}

/// Rust and Python choose the same digits and switch to an exponent at the same sizes, but Python
/// signs the exponent and pads it to two digits.
fn python_float(value: f64) -> String {
    let text = format!("{value:?}");
    match text.split_once('e').and_then(|(digits, e)| Some((digits, e.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
