//! Qwen3.8-27B and its relatives, written on MLX-Spark's public operations.
//!
//! ```no_run
//! use mlx_spark_qwen::{Chat, GenerateOptions, Session, generate, load};
//!
//! let (model, tokenizer) = load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let mut chat = Chat::default();
//! chat.push("user", "Why is the sky blue?");
//! let prompt = tokenizer.encode_chat(&chat)?.into();
//! let reply = generate(&mut Session::new(model), &tokenizer, &prompt, &GenerateOptions::default())?;
//! # Ok::<(), mlx_spark_array::Error>(())
//! ```

mod axes;
mod checkpoint;
mod config;
mod error;
mod generate;
pub mod hub;
mod json;
mod media;
mod model;
mod text;

pub use checkpoint::{
    Checkpoint, ConvertOptions, Entry, LoadOptions, Packing, Part, Recipe, load, load_model,
};
pub use config::{
    AttentionConfig, Config, DeltaConfig, Family, LayerKind, Quantization, RopeConfig, RopeScaling,
    VisionConfig,
};
pub use generate::{
    ContextDrafter, DraftContext, Drafter, Finish, GenerateOptions, MtpDrafter, Penalty, Piece,
    Reply, Sampling, Session, Stats, Token, generate, generate_batch,
};
pub use media::{Frame, Media, Patches, Processor};
pub use model::{Cache, Model, Parts, Prompt};
pub use text::{Chat, ChatTemplate, TextStream, Tokenizer};
