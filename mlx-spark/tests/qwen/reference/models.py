#!/usr/bin/env python3
"""Record Transformers' float32 logits for tiny models, in the files beside this script.

Run it in an environment with torch, torchvision, pillow and transformers 5.27.1. The weights are
not stored. Each file's metadata holds the configuration and a recipe for every tensor, from which
`../fixture.rs` makes the same weights with the same generator.
"""

import json
import zlib
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5DecoderLayer, Qwen3_5RMSNorm

Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]

HIDDEN, VOCAB = 128, 512
END_OF_TEXT, START, END, IMAGE, VIDEO = 500, 503, 504, 506, 507
COLUMN_STEP = 16  # every position is kept, with a sixteenth of its logits
PATCHES = {
    "patch_size": 16,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
IMAGE_SETTINGS = {"size": {"longest_edge": 65536, "shortest_edge": 4096}, **PATCHES}
VIDEO_SETTINGS = {"size": {"longest_edge": 262144, "shortest_edge": 4096}, **PATCHES}

# Head sizes are those of Qwen3.8-27B; counts are small, but never 1.
HYBRID: Json = {
    "model_type": "qwen3_5",
    "tie_word_embeddings": False,
    "image_token_id": IMAGE,
    "video_token_id": VIDEO,
    "vision_start_token_id": START,
    "vision_end_token_id": END,
    "text_config": {
        "model_type": "qwen3_5_text",
        "vocab_size": VOCAB,
        "hidden_size": HIDDEN,
        "intermediate_size": 192,
        "num_hidden_layers": 8,
        "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "output_gate_type": "swish",
        "mtp_num_hidden_layers": 1,
        "max_position_embeddings": 262144,
        "rms_norm_eps": 1e-6,
        "eos_token_id": END_OF_TEXT,
        "pad_token_id": None,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10000000,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [11, 11, 10],
        },
    },
    "vision_config": {
        "model_type": "qwen3_5",
        "depth": 2,
        "hidden_size": 144,
        "intermediate_size": 208,
        "num_heads": 2,
        "num_position_embeddings": 49,
        "out_hidden_size": HIDDEN,
        "patch_size": 16,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
    },
}
PLAIN: Json = {
    "vocab_size": VOCAB,
    "hidden_size": HIDDEN,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_theta": 50000.0,
    "rms_norm_eps": 1e-5,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
ATTENTION_ONLY: dict[str, Json] = {
    "llama": {
        "model_type": "llama",
        "tie_word_embeddings": True,
        "attention_bias": True,
        "mlp_bias": True,
    },
    "qwen2": {"model_type": "qwen2", "tie_word_embeddings": False},
    "qwen3": {"model_type": "qwen3", "tie_word_embeddings": False, "head_dim": 64},
    "llama3": {"model_type": "llama", "tie_word_embeddings": False, "rope_scaling": LLAMA3},
}


def uniform(seed: int, name: str, count: int) -> np.ndarray:
    """SplitMix64, started from the seed and the name, as floats in [0, 1)."""
    start = np.uint64(seed << 32 | zlib.adler32(name.encode()))
    x = start + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((x ^ (x >> np.uint64(31))) >> np.uint64(40)).astype(np.float64) / 2**24


def recipe(name: str, shape: list[int], hybrid: bool) -> Json:
    """No parameter keeps a neutral value, and the recurrent heads span long and short memory."""
    if name.endswith("A_log"):
        centre, spread = -1.5, 1.5
    elif name.endswith("dt_bias"):
        centre, spread = -2.0, 1.0
    elif name.endswith("bias"):
        centre, spread = 0.0, 0.2
    elif len(shape) == 1:
        centre, spread = float(not hybrid or "visual" in name or "linear_attn.norm" in name), 0.3
    elif "pos_embed" in name or (hybrid and "embed_tokens" in name):
        centre, spread = 0.0, 1.0
    else:
        centre, spread = 0.0, float(np.prod(shape[1:])) ** -0.5
    # One nearly silent key head makes the epsilon of the key normalisation matter.
    quiet = [256 * HIDDEN, 384 * HIDDEN] if "in_proj_qkv" in name else [0, 0]
    return {"shape": shape, "centre": centre, "width": round(spread * 12**0.5, 4), "quiet": quiet}


def randomise(module: torch.nn.Module, seed: int, hybrid: bool, prefix: str = "") -> Json:
    recipes = {}
    for name, parameter in module.named_parameters(prefix):
        made = recipes[name] = recipe(name, list(parameter.shape), hybrid)
        values = made["centre"] + made["width"] * (uniform(seed, name, parameter.numel()) - 0.5)
        values[slice(*made["quiet"])] *= 0.002
        parameter.copy_(torch.from_numpy(values).float().bfloat16().reshape(parameter.shape))
    return recipes


class Mtp(torch.nn.Module):
    """Transformers discards `mtp.*`, so its decoder layer is wired here as vLLM documents it."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.fc = torch.nn.Linear(2 * HIDDEN, HIDDEN, bias=False)
        self.layers = torch.nn.ModuleList([Qwen3_5DecoderLayer(config, 3)])
        self.norm = Qwen3_5RMSNorm(HIDDEN)
        self.pre_fc_norm_embedding = Qwen3_5RMSNorm(HIDDEN)
        self.pre_fc_norm_hidden = Qwen3_5RMSNorm(HIDDEN)

    def forward(self, following: torch.Tensor, hidden: torch.Tensor, rope: Any) -> Any:
        x = self.fc(
            torch.cat([self.pre_fc_norm_embedding(following), self.pre_fc_norm_hidden(hidden)], -1)
        )
        mask = torch.full((x.shape[1], x.shape[1]), -torch.inf).triu(1)[None, None]
        return self.norm(self.layers[0](x, position_embeddings=rope, attention_mask=mask))


def words(seed: int, name: str, count: int) -> list[int]:
    return [int(u * END_OF_TEXT) for u in uniform(seed, name, count)]


def pixels(seed: int, name: str, *shape: int) -> np.ndarray:
    return (uniform(seed, name, int(np.prod(shape))) * 256).astype(np.uint8).reshape(shape)


def run(model: Any, seed: int, tokens: list[int], inputs: Tensors) -> Tensors:
    """The logits of the prompt, and of four more tokens decoded from its cache."""
    result = model(input_ids=torch.tensor([tokens]), use_cache=True, **inputs)
    more = words(seed, "decode", 4)
    steps = [
        model(input_ids=torch.tensor([[token]]), cache=result.cache).logits[0, 0] for token in more
    ]
    return {
        "ids": torch.tensor(tokens, dtype=torch.int32),
        "logits": result.logits[0, :, ::COLUMN_STEP],
        "decode_ids": torch.tensor(more, dtype=torch.int32),
        "decode_logits": torch.stack(steps),
    }


def run_hybrid(model: Any, mtp: Mtp, seed: int, tokens: list[int], media: Tensors) -> Tensors:
    ids = torch.tensor([tokens])
    kinds = (ids == IMAGE).int() + 2 * (ids == VIDEO).int()
    hidden = model.model(input_ids=ids, mm_token_type_ids=kinds, **media).last_hidden_state
    positions, _ = model.model.get_rope_index(
        ids, kinds, media.get("image_grid_thw"), media.get("video_grid_thw")
    )
    embedded = model.get_input_embeddings()(ids)
    for token, rows, grid in (
        (IMAGE, "pixel_values", "image_grid_thw"),
        (VIDEO, "pixel_values_videos", "video_grid_thw"),
    ):
        if token in tokens:
            embedded[ids == token] = model.model.visual(media[rows], media[grid]).pooler_output
    rope = model.model.language_model.rotary_emb(hidden, positions[:, :, :-1])
    drafts = model.lm_head(mtp(embedded[:, 1:], hidden[:, :-1], rope))
    model.model.rope_deltas = None
    results = run(model, seed, tokens, {"mm_token_type_ids": kinds, **media})
    return {**results, "mtp_logits": drafts[0, :, ::COLUMN_STEP]}


def media_cases(seed: int) -> dict[str, tuple[list[int], Tensors]]:
    images = transformers.Qwen2VLImageProcessor(**IMAGE_SETTINGS)
    image = dict(images(images=[pixels(seed, "image", 64, 160, 3)], return_tensors="pt"))
    # 80 / 32 is a rounding tie, so this one also becomes 64 x 160.
    resized = dict(images(images=[pixels(seed, "resized", 80, 150, 3)], return_tensors="pt"))
    frames = transformers.Qwen3VLVideoProcessor(**VIDEO_SETTINGS)(
        videos=[pixels(seed, "video", 5, 96, 64, 3)],
        do_sample_frames=False,
        cap_pixels_per_frame=False,
        return_tensors="pt",
    )
    video = {key: frames[key] for key in ("pixel_values_videos", "video_grid_thw")}
    picture = [START, *[IMAGE] * 10, END]
    clip = [
        token
        for pair in range(3)
        for token in [*words(seed, f"time{pair}", 6), START, *[VIDEO] * 6, END]
    ]
    before, after = words(seed, "before", 5), words(seed, "after", 7)
    return {
        "image": (before + picture + after, image),
        "resized": (before + picture + after, resized),
        "video": (before + clip + after, video),
        "mixed": (before + clip + before + picture + after, {**image, **video}),
    }


def write(name: str, seed: int, files: Json, recipes: Json, cases: dict[str, Tensors]) -> None:
    tensors = {
        f"{case}.{key}": value.contiguous()
        for case, values in cases.items()
        for key, value in values.items()
    }
    fixture = json.dumps({"seed": seed, "files": files, "tensors": recipes}, separators=(",", ":"))
    save_file(
        tensors, Path(__file__).with_name(f"{name}.safetensors"), metadata={"fixture": fixture}
    )


def record_hybrid(name: str, seed: int, rope: Json) -> None:
    settings = deepcopy(HYBRID)
    settings["text_config"]["rope_parameters"] |= rope
    config = transformers.Qwen3_5Config(**deepcopy(settings), attn_implementation="eager")
    model = transformers.Qwen3_5ForConditionalGeneration(config).eval()
    mtp = Mtp(model.config.text_config).eval()
    recipes = randomise(model, seed, True) | randomise(mtp, seed, True, "mtp")
    text = words(seed, "text", 150)
    prompts = {"text": (text, {}), **(media_cases(seed) if seed == 0 else {})}
    cases = {
        case: run_hybrid(model, mtp, seed, tokens, media)
        for case, (tokens, media) in prompts.items()
    }
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    cases["text"]["bfloat16_logits"] = model(input_ids=torch.tensor([text])).logits[
        0, :, ::COLUMN_STEP
    ]
    files = {
        "config.json": settings,
        "preprocessor_config.json": IMAGE_SETTINGS,
        "video_preprocessor_config.json": VIDEO_SETTINGS,
    }
    write(name, seed, files, recipes, cases)


def record_attention_only(name: str) -> None:
    settings = PLAIN | ATTENTION_ONLY[name]
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**deepcopy(settings))
    ).eval()
    recipes = randomise(model, 0, False)
    write(
        name,
        0,
        {"config.json": settings},
        recipes,
        {"text": run(model, 0, words(0, "text", 40), {})},
    )


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for hybrid_seed in range(3):
        record_hybrid(f"qwen3_5-{hybrid_seed}", hybrid_seed, {})
    record_hybrid("qwen3_5-yarn", 3, YARN)
    for family in ATTENTION_ONLY:
        record_attention_only(family)
