//! Qwen and attention-only language models.
