//! `chat`: a conversation on stdin and stdout.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mlx_spark_array::error;
use mlx_spark_qwen::{Chat, GenerateOptions, Session, Tokenizer};
use signal_hook::consts::SIGINT;
use signal_hook::flag;

use super::generate::{report, start_reply};
use super::options::{self, ModelArgs, ReplyArgs, TemplateArgs};
use super::{Context, Failure, Outcome, fail, output};

const HELP: &str = "Type a message, or q to quit, r to start over, h for this help. \
                    A line that ends in \\ continues. Ctrl-C stops a reply.";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    template: TemplateArgs,
    #[command(flatten)]
    reply: ReplyArgs,
}

pub fn run(args: Args) -> Outcome {
    let checkpoint = args.model.open(false, args.reply.draft.uses_mtp())?;
    let tokenizer = Tokenizer::read(checkpoint.folder())?;
    let options =
        GenerateOptions { rewindable: true, ..args.reply.resolve(&checkpoint, &tokenizer)? };
    if !tokenizer.has_chat_template() {
        return fail("this model has no chat template; `generate` continues plain text");
    }
    let opening = args.template.chat()?;
    // Settings that the template refuses should not wait for the weights and a first message.
    options::note_unused_variables(&tokenizer, &with_message(&opening, "?"))?;

    let session = Session::new(options::load(args.reply.draft.model(checkpoint)?)?);
    let mut talk =
        Conversation { session, tokenizer, options, chat: opening.clone(), stop: Arc::default() };
    // The first Ctrl-C in a reply sets the flag; while it is set, Ctrl-C ends the program.
    flag::register_conditional_default(SIGINT, talk.stop.clone())
        .context("cannot handle Ctrl-C")?;
    flag::register(SIGINT, talk.stop.clone()).context("cannot handle Ctrl-C")?;

    output::note!("{HELP}");
    loop {
        talk.stop.store(true, Ordering::Relaxed);
        match read_message()?.as_deref().map(str::trim) {
            None | Some("q") => return Ok(()),
            Some("") => {}
            Some("h") => output::note!("{HELP}"),
            Some("r") => talk.chat = opening.clone(),
            Some(message) => match talk.answer(message) {
                Err(Failure::Message(problem)) if io::stdin().is_terminal() => {
                    output::note!(
                        "error: {problem}\nThe conversation is as it was before this message."
                    );
                }
                other => other?,
            },
        }
    }
}

fn with_message(chat: &Chat, message: &str) -> Chat {
    let mut chat = chat.clone();
    chat.push("user", message);
    chat
}

/// The next message, or none at the end of the input.
fn read_message() -> Outcome<Option<String>> {
    let mut message = String::new();
    loop {
        if io::stdin().is_terminal() {
            eprint!("{} ", if message.is_empty() { ">>" } else { ".." });
        }
        let Some(line) =
            io::stdin().lines().next().transpose().context("cannot read the message")?
        else {
            return Ok(Some(message).filter(|message| !message.is_empty()));
        };
        match line.strip_suffix('\\') {
            Some(start) => message = message + start + "\n",
            None => return Ok(Some(message + &line)),
        }
    }
}

struct Conversation {
    session: Session,
    tokenizer: Tokenizer,
    options: GenerateOptions,
    chat: Chat,
    stop: Arc<AtomicBool>,
}

impl Conversation {
    fn answer(&mut self, message: &str) -> Outcome {
        let mut chat = with_message(&self.chat, message);
        let prompt = self.tokenizer.encode_chat(&chat)?.into();
        self.stop.store(false, Ordering::Relaxed);
        let stopped = || self.stop.load(Ordering::Relaxed);
        let check = || {
            if stopped() { Err(error!(Interrupted, "chat", "stopped by Ctrl-C")) } else { Ok(()) }
        };

        let mut text = String::new();
        for piece in start_reply(&mut self.session, &self.tokenizer, &prompt, &self.options, check)?
        {
            let piece = piece?;
            output::text(&piece.text)?;
            text += &piece.text;
            if stopped() {
                break;
            }
        }
        output::line("")?;
        let began_thinking = self.tokenizer.render_chat(&chat)?.trim_end().ends_with("<think>");
        chat.push_reply(&text, began_thinking);
        self.chat = chat;
        report(&self.session)
    }
}
