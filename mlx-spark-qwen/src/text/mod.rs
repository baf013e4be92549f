//! Text to tokens and back.

mod stream;
mod template;
mod tokenizer;

pub use stream::TextStream;
pub use template::{Chat, ChatTemplate};
pub use tokenizer::Tokenizer;
