"""Writes one sixteenth of Qwen3.8-27B's text model, with random weights, for timing only.

The slice has the real widths, 4 of the 64 layers (3 Gated DeltaNet, 1 attention) and a sixteenth of
the vocabulary, so a token costs a sixteenth of the real model's bytes and arithmetic. `hf/` is in
the published layout. `bf16.gguf` has the same shapes for llama.cpp, but is not the same function.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import save_file

HIDDEN, FFN, VOCAB, LAYERS = 5120, 17408, 248320 // 16, 4
LAYER_TYPES = ["linear_attention"] * 3 + ["full_attention"]
CONFIG = {
    "model_type": "qwen3_5_text",
    "hidden_size": HIDDEN,
    "intermediate_size": FFN,
    "vocab_size": VOCAB,
    "num_hidden_layers": LAYERS,
    "layer_types": LAYER_TYPES,
    "full_attention_interval": 4,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "attn_output_gate": True,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 262144,
    "tie_word_embeddings": False,
    "dtype": "bfloat16",
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
    },
}

# A tensor's published name, GGUF name and shape.
Spec = tuple[str, str, tuple[int, ...]]

EVERY_LAYER: list[Spec] = [
    ("input_layernorm.weight", "attn_norm.weight", (HIDDEN,)),
    ("post_attention_layernorm.weight", "post_attention_norm.weight", (HIDDEN,)),
    ("mlp.gate_proj.weight", "ffn_gate.weight", (FFN, HIDDEN)),
    ("mlp.up_proj.weight", "ffn_up.weight", (FFN, HIDDEN)),
    ("mlp.down_proj.weight", "ffn_down.weight", (HIDDEN, FFN)),
]
LAYER_OF_KIND: dict[str, list[Spec]] = {
    "linear_attention": [
        ("linear_attn.in_proj_qkv.weight", "attn_qkv.weight", (10240, HIDDEN)),
        ("linear_attn.in_proj_z.weight", "attn_gate.weight", (6144, HIDDEN)),
        ("linear_attn.in_proj_a.weight", "ssm_alpha.weight", (48, HIDDEN)),
        ("linear_attn.in_proj_b.weight", "ssm_beta.weight", (48, HIDDEN)),
        ("linear_attn.conv1d.weight", "ssm_conv1d.weight", (10240, 1, 4)),
        ("linear_attn.A_log", "ssm_a", (48,)),
        ("linear_attn.dt_bias", "ssm_dt.bias", (48,)),
        ("linear_attn.norm.weight", "ssm_norm.weight", (128,)),
        ("linear_attn.out_proj.weight", "ssm_out.weight", (HIDDEN, 6144)),
    ],
    "full_attention": [
        ("self_attn.q_proj.weight", "attn_q.weight", (12288, HIDDEN)),
        ("self_attn.k_proj.weight", "attn_k.weight", (1024, HIDDEN)),
        ("self_attn.v_proj.weight", "attn_v.weight", (1024, HIDDEN)),
        ("self_attn.o_proj.weight", "attn_output.weight", (HIDDEN, 6144)),
        ("self_attn.q_norm.weight", "attn_q_norm.weight", (256,)),
        ("self_attn.k_norm.weight", "attn_k_norm.weight", (256,)),
    ],
}


def tensor_specs() -> Iterator[Spec]:
    yield "model.language_model.embed_tokens.weight", "token_embd.weight", (VOCAB, HIDDEN)
    yield "model.language_model.norm.weight", "output_norm.weight", (HIDDEN,)
    yield "lm_head.weight", "output.weight", (VOCAB, HIDDEN)
    for index, kind in enumerate(LAYER_TYPES):
        for name, gguf_name, shape in EVERY_LAYER + LAYER_OF_KIND[kind]:
            yield f"model.language_model.layers.{index}.{name}", f"blk.{index}.{gguf_name}", shape


def write_published(folder: Path, tensors: dict[str, torch.Tensor]) -> None:
    folder.mkdir(parents=True)
    config = {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "tie_word_embeddings": False,
        "text_config": CONFIG,
    }
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def write_gguf(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    writer = gguf.GGUFWriter(path, "qwen35")
    writer.add_block_count(LAYERS)
    writer.add_context_length(262144)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(FFN)
    writer.add_vocab_size(VOCAB)
    writer.add_head_count(24)
    writer.add_head_count_kv(4)
    writer.add_key_length(256)
    writer.add_value_length(256)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e7)
    writer.add_rope_dimension_count(64)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_state_size(128)
    writer.add_ssm_group_count(16)
    writer.add_ssm_time_step_rank(48)
    writer.add_ssm_inner_size(6144)
    writer.add_full_attention_interval(4)
    writer.add_tokenizer_model("none")
    for name, gguf_name, shape in tensor_specs():
        tensor = tensors[name]
        if len(shape) == 2:
            raw = tensor.view(torch.uint8).numpy()
            writer.add_tensor(gguf_name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            values = tensor.float().squeeze().numpy()
            writer.add_tensor(gguf_name, -np.exp(values) if gguf_name.endswith("ssm_a") else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write 6.7 GB")
    folder = parser.parse_args().folder
    if (folder / "hf").exists():
        parser.error(f"{folder} already holds a slice")
    torch.manual_seed(0)
    tensors = {
        name: (torch.randn(shape) * (shape[-1] ** -0.5 if len(shape) > 1 else 0.3)).bfloat16()
        for name, _, shape in tensor_specs()
    }
    write_published(folder / "hf", tensors)
    write_gguf(folder / "bf16.gguf", tensors)


if __name__ == "__main__":
    main()
