//! `generate`: the reply to one prompt.

use std::path::{Path, PathBuf};

use clap::ArgAction::Set;
use clap::builder::BoolishValueParser;
use mlx_spark_qwen::{Chat, Finish, GenerateOptions, Media, Prompt, Reply, Session, Tokenizer};
use serde_json::{Value, json};

use super::media::MediaArgs;
use super::options::{self, ModelArgs, ReplyArgs, TemplateArgs};
use super::{Failure, Outcome, fail, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The message to reply to; - reads it from stdin
    #[arg(long, short, allow_hyphen_values = true)]
    prompt: String,
    #[command(flatten)]
    media: MediaArgs,
    /// Continue the prompt as it is
    #[arg(long, conflicts_with_all = ["TemplateArgs", "MediaArgs"])]
    ignore_chat_template: bool,
    /// Start the reply with this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prefill_response: Option<String>,
    /// Reuse the state in this file for as much of the prompt as it covers
    #[arg(long, value_name = "FILE")]
    prompt_cache_file: Option<PathBuf>,
    /// Save the state after the reply to this file
    #[arg(long, value_name = "FILE")]
    save_prompt_cache: Option<PathBuf>,
    /// Print the text, tokens, log-probabilities and speeds as JSON
    #[arg(long)]
    json: bool,
    /// Whether to close with speeds and memory on stderr
    #[arg(long, default_value = "true", action = Set, value_parser = BoolishValueParser::new())]
    verbose: bool,
    #[command(flatten)]
    template: TemplateArgs,
    #[command(flatten)]
    reply: ReplyArgs,
}

pub fn run(args: Args) -> Outcome {
    // Everything that can be refused is checked before the weights are read.
    let checkpoint = args.model.open(!args.media.is_empty(), args.reply.draft.uses_mtp())?;
    let tokenizer = Tokenizer::read(checkpoint.folder())?;
    let options =
        GenerateOptions { logprobs: args.json, ..args.reply.resolve(&checkpoint, &tokenizer)? };
    let media = args.media.read(&checkpoint)?;
    let tokens = args.tokens(&tokenizer, &media)?;
    options.budget(checkpoint.config(), &tokens)?;
    if let Some(file) = &args.save_prompt_cache {
        Session::check_destination(file)?;
    }

    let model = options::load(args.reply.draft.model(checkpoint)?)?;
    let prompt = Prompt::with_media(&model, tokens, &media)?;
    let mut session = match &args.prompt_cache_file {
        Some(file) => Session::load(model, file)?,
        None => Session::new(model),
    };
    let reply = start_reply(&mut session, &tokenizer, &prompt, &options, || Ok(()))?;
    if args.prompt_cache_file.is_some() && reply.session().stats().reused_tokens == 0 {
        output::note!(
            "The prompt does not continue the saved state, or that was saved with another --draft, so it was read from the start."
        );
    }
    let printed = if args.json { print_json(reply) } else { print_text(reply) };
    // The state is still wanted when the reader has had enough.
    if let (Some(file), Ok(()) | Err(Failure::ReaderGone)) = (&args.save_prompt_cache, &printed) {
        session.save(file)?;
    }
    printed.and_then(|()| if args.verbose { report(&session) } else { Ok(()) })
}

impl Args {
    fn tokens(&self, tokenizer: &Tokenizer, media: &Media) -> Outcome<Vec<u32>> {
        let text = if self.prompt == "-" {
            options::read_text(Path::new("-"))?
        } else {
            self.prompt.clone()
        };
        let mut chat: Chat = self.template.chat()?;
        let mut tokens = if tokenizer.has_chat_template() && !self.ignore_chat_template {
            chat.push("user", self.media.content(text));
            options::note_unused_variables(tokenizer, &chat)?;
            tokenizer.encode_chat_with_media(&chat, media)?
        } else if chat.messages.is_empty() && chat.variables.is_empty() && self.media.is_empty() {
            tokenizer.encode(&text, true)?
        } else {
            return fail("this model has no chat template, so it takes only a plain --prompt");
        };
        tokens
            .extend(tokenizer.encode(self.prefill_response.as_deref().unwrap_or_default(), false)?);
        Ok(tokens)
    }
}

/// Processes the prompt, showing progress if it takes several passes. `check` may stop it.
pub fn start_reply<'a>(
    session: &'a mut Session,
    tokenizer: &Tokenizer,
    prompt: &Prompt,
    options: &GenerateOptions,
    check: impl Fn() -> mlx_spark_array::Result<()>,
) -> mlx_spark_array::Result<Reply<&'a mut Session>> {
    let mut bar = None;
    Reply::start(session, tokenizer, prompt, options, &mut |done, total| {
        if total - done > options.prefill_step || bar.is_some() {
            bar.get_or_insert_with(|| output::count_progress("Reading the prompt", total))
                .set_position(done as u64);
        }
        check()
    })
}

/// Closes a reply on stderr.
pub fn report(session: &Session) -> Outcome {
    if session.finish() == Some(Finish::Length) {
        output::note!("The reply was cut off by --max-tokens or by the model's context.");
    }
    output::note!("{}", options::summary(&session.stats())?);
    Ok(())
}

fn print_text(reply: Reply<&mut Session>) -> Outcome {
    for piece in reply {
        output::text(piece?.text)?;
    }
    output::line("")
}

fn print_json(mut reply: Reply<&mut Session>) -> Outcome {
    let pieces = reply.by_ref().collect::<Result<Vec<_>, _>>()?;
    let (stats, finish) = (reply.session().stats(), reply.session().finish());
    output::json(&json!({
        "text": pieces.iter().map(|piece| piece.text.as_str()).collect::<String>(),
        "finish_reason": if finish == Some(Finish::Stop) { "stop" } else { "length" },
        "tokens": pieces.iter().map(|piece| piece.token.id).collect::<Value>(),
        "logprobs": pieces.iter().map(|piece| piece.token.logprob).collect::<Value>(),
        "prompt_tokens": stats.prompt_tokens,
        "reused_tokens": stats.reused_tokens,
        "drafted_tokens": stats.drafted_tokens,
        "accepted_tokens": stats.accepted_tokens,
        "prefill_tps": stats.prefill_rate(),
        "decode_tps": stats.decode_rate(1),
        "peak_bytes": options::peak_bytes()?,
    }))
}
