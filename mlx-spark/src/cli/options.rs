//! Flags that several commands share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ValueEnum;
use clap::builder::ArgPredicate;
use mlx_spark_array::{Device, Dtype, Result};
use mlx_spark_qwen::{
    Chat, Checkpoint, ContextDrafter, Drafter, GenerateOptions, LoadOptions, Model, MtpDrafter,
    Penalty, Sampling, Stats, Tokenizer,
};
use serde_json::{Map, Value};

use super::output::{self, Bytes};
use super::{Context, Outcome, fail};

/// The dtypes in which a model can run.
#[derive(Clone, Copy, ValueEnum)]
pub enum Float {
    Bfloat16,
    Float16,
    Float32,
}

impl From<Float> for Dtype {
    fn from(float: Float) -> Self {
        match float {
            Float::Bfloat16 => Self::BF16,
            Float::Float16 => Self::F16,
            Float::Float32 => Self::F32,
        }
    }
}

#[derive(clap::Args)]
pub struct ModelArgs {
    /// A model folder, or a hub name that `download` has fetched
    #[arg(long)]
    pub model: PathBuf,
    /// Compute in this dtype [default: the checkpoint's]
    #[arg(long)]
    pub dtype: Option<Float>,
}

impl ModelArgs {
    /// Checks the checkpoint, reading none of its weights.
    pub fn open(&self, vision: bool, mtp: bool) -> Result<Checkpoint> {
        Checkpoint::open(
            &self.model,
            LoadOptions { dtype: self.dtype.map(Dtype::from), vision, mtp },
        )
    }
}

/// Reads the weights, showing progress.
pub fn load(model: Model) -> Result<Model> {
    let bar = output::byte_progress("Loading", model.weight_bytes() as u64);
    model.materialize(&mut |done| bar.set_position(done as u64)).map(|()| model)
}

/// The most memory that arrays have held on the current device.
pub fn peak_bytes() -> Result<u64> {
    Ok(Device::current().backend()?.memory().peak as u64)
}

/// A UTF-8 file, or stdin for `-`, without a byte order mark.
pub fn read_text(path: &Path) -> Outcome<String> {
    let text = if path == "-" {
        std::io::read_to_string(std::io::stdin())
    } else {
        std::fs::read_to_string(path)
    };
    Ok(text.context(path.display())?.trim_start_matches('\u{feff}').to_owned())
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Draft {
    /// Decode one token a pass
    Off,
    /// Guess with the checkpoint's multi-token prediction layer
    Mtp,
    /// Guess by copying from earlier in the text
    Context,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Speculation")]
pub struct DraftArgs {
    /// Guess tokens and check several a pass; the reply stays the same
    #[arg(
        long,
        default_value = "off",
        default_value_if("draft_model", ArgPredicate::IsPresent, "mtp")
    )]
    pub draft: Draft,
    /// A folder that holds the model's MTP layer alone; implies --draft mtp
    #[arg(long)]
    draft_model: Option<PathBuf>,
    /// The most tokens guessed a pass; fewer are when guesses fail
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=16))]
    num_draft_tokens: u8,
}

impl DraftArgs {
    pub fn uses_mtp(&self) -> bool {
        self.draft == Draft::Mtp
    }

    /// The checkpoint's model, with the MTP layer if one is needed.
    pub fn model(&self, checkpoint: Checkpoint) -> Outcome<Model> {
        let mut model = checkpoint.into_model();
        if let Some(folder) = self.draft_model.as_ref().filter(|_| self.uses_mtp()) {
            model.attach_mtp(folder)?;
        }
        if self.uses_mtp() && !model.has_mtp() {
            return fail(
                "this checkpoint has no MTP layer; give --draft-model, or try --draft context",
            );
        }
        Ok(model)
    }

    pub fn apply(&self, options: GenerateOptions) -> GenerateOptions {
        let drafter: Option<Arc<dyn Drafter>> = match self.draft {
            Draft::Off => None,
            Draft::Mtp => Some(Arc::new(MtpDrafter)),
            Draft::Context => Some(Arc::new(ContextDrafter)),
        };
        GenerateOptions { drafter, draft_tokens: self.num_draft_tokens.into(), ..options }
    }
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "Sampling (defaults come from generation_config.json)",
    allow_negative_numbers = true
)]
pub struct ReplyArgs {
    /// The most tokens in a reply; -1 leaves only the model's context as the limit
    #[arg(long, short, default_value_t = 4096, value_parser = clap::value_parser!(i64).range(-1..))]
    max_tokens: i64,
    /// The temperature; 0 always takes the likeliest token
    #[arg(long, alias = "temperature")]
    temp: Option<f64>,
    /// Keep this many of the likeliest tokens; 0 keeps all
    #[arg(long)]
    top_k: Option<usize>,
    /// Keep the likeliest tokens whose probabilities reach this sum
    #[arg(long)]
    top_p: Option<f64>,
    /// Keep tokens at least this fraction as likely as the likeliest
    #[arg(long)]
    min_p: Option<f64>,
    /// Make the draws repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// Divide the logits of recent tokens by this
    #[arg(long)]
    repetition_penalty: Option<f64>,
    /// The tokens that count as recent for it [default: 20]
    #[arg(long)]
    repetition_context_size: Option<usize>,
    /// Take this from the logits of recent tokens
    #[arg(long)]
    presence_penalty: Option<f64>,
    /// The tokens that count as recent for it [default: 20]
    #[arg(long)]
    presence_context_size: Option<usize>,
    /// Take this from a logit for each recent appearance of its token
    #[arg(long)]
    frequency_penalty: Option<f64>,
    /// The tokens that count as recent for it [default: 20]
    #[arg(long)]
    frequency_context_size: Option<usize>,
    /// End the reply before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Further tokens that end the reply
    #[arg(long, num_args = 1.., value_name = "TOKEN")]
    extra_eos_token: Vec<String>,
    /// Prompt tokens a pass; fewer take less memory
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    prefill_step_size: u32,
    #[command(flatten)]
    pub draft: DraftArgs,
}

impl ReplyArgs {
    /// These flags over the checkpoint's own defaults.
    pub fn resolve(
        &self,
        checkpoint: &Checkpoint,
        tokenizer: &Tokenizer,
    ) -> Outcome<GenerateOptions> {
        let defaults = Sampling::read(checkpoint.folder())?;
        let penalty = |default: Penalty, strength: Option<f64>, context: Option<usize>| Penalty {
            strength: strength.unwrap_or(default.strength),
            context: context.unwrap_or(default.context),
        };
        let sampling = Sampling {
            temperature: self.temp.unwrap_or(defaults.temperature),
            top_k: self.top_k.unwrap_or(defaults.top_k),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            min_p: self.min_p.unwrap_or(defaults.min_p),
            repetition: penalty(
                defaults.repetition,
                self.repetition_penalty,
                self.repetition_context_size,
            ),
            presence: penalty(defaults.presence, self.presence_penalty, self.presence_context_size),
            frequency: penalty(
                defaults.frequency,
                self.frequency_penalty,
                self.frequency_context_size,
            ),
            seed: self.seed,
        };
        sampling.validate()?;
        let token_id = |token: &String| match tokenizer.token_id(token) {
            Some(id) => Ok(id),
            None => fail(format!(
                "'{token}' is not a single token of this model; use --stop for any text"
            )),
        };
        Ok(self.draft.apply(GenerateOptions {
            max_tokens: usize::try_from(self.max_tokens).unwrap_or(usize::MAX),
            sampling,
            stop_tokens: self.extra_eos_token.iter().map(token_id).collect::<Outcome<_>>()?,
            stop_strings: self.stop.clone(),
            prefill_step: self.prefill_step_size as usize,
            ..GenerateOptions::default()
        }))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Chat template")]
pub struct TemplateArgs {
    /// A system message to put first
    #[arg(long, allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// Have a reasoning model answer at once
    #[arg(long)]
    no_thinking: bool,
    /// How long to reason; Qwen3.8 knows xhigh, medium and low
    #[arg(long, conflicts_with = "no_thinking")]
    reasoning_effort: Option<String>,
    /// A JSON file that lists the tools that the model may call
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// Further variables of the template, as a JSON object
    #[arg(long, value_name = "JSON")]
    chat_template_config: Option<String>,
}

impl TemplateArgs {
    /// A conversation that holds at most the system message.
    pub fn chat(&self) -> Outcome<Chat> {
        let config = self.chat_template_config.as_deref().unwrap_or("{}");
        let mut variables: Map<String, Value> =
            serde_json::from_str(config).context("--chat-template-config is not a JSON object")?;
        if self.no_thinking {
            variables.insert("enable_thinking".into(), false.into());
        }
        if let Some(effort) = &self.reasoning_effort {
            variables.insert("reasoning_effort".into(), effort.as_str().into());
        }
        if let Some(file) = &self.tools {
            let tools: Vec<Value> = serde_json::from_str(&read_text(file)?)
                .context(format!("{} is not a JSON list", file.display()))?;
            variables.insert("tools".into(), tools.into());
        }
        let mut chat = Chat { messages: Vec::new(), variables };
        if let Some(system) = &self.system_prompt {
            chat.push("system", system.as_str());
        }
        Ok(chat)
    }
}

/// The closing line of a reply.
pub fn summary(stats: &Stats) -> Result<String> {
    let Stats {
        prompt_tokens,
        reused_tokens,
        generated_tokens,
        drafted_tokens,
        accepted_tokens,
        ..
    } = *stats;
    let reused =
        if reused_tokens > 0 { format!(" and {reused_tokens} reused") } else { String::new() };
    let guesses = if drafted_tokens > 0 {
        format!(", {accepted_tokens} of {drafted_tokens} guesses accepted")
    } else {
        String::new()
    };
    Ok(format!(
        "Prompt: {prompt_tokens} tokens at {:.1} a second{reused}. \
         Reply: {generated_tokens} tokens at {:.1} a second{guesses}. Peak memory: {}.",
        stats.prefill_rate(),
        stats.decode_rate(1),
        Bytes(peak_bytes()?)
    ))
}

/// Renders `chat`, and tells of each of its variables, such as `tools`, that has no effect.
pub fn note_unused_variables(tokenizer: &Tokenizer, chat: &Chat) -> Outcome {
    let text = tokenizer.render_chat(chat)?;
    for name in chat.variables.keys() {
        let mut without = chat.clone();
        without.variables.remove(name);
        if tokenizer.render_chat(&without).is_ok_and(|other| other == text) {
            output::note!("Setting {name} changes nothing in this model's chat template.");
        }
    }
    Ok(())
}
