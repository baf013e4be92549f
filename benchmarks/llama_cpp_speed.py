"""Times llama.cpp on a GGUF file, through llama-cpp-python.

Build that package for this processor (`pip install --no-binary llama-cpp-python
llama-cpp-python`): a generic build can be ten times slower.
"""

import ctypes
import os
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import llama_cpp as llama

# Both take 4.5 bits a weight, as affine groups of 64 do.
FOUR_BIT_TYPES = {"q4_0": llama.LLAMA_FTYPE_MOSTLY_Q4_0, "q4_k": llama.LLAMA_FTYPE_MOSTLY_Q4_K_S}

llama.set_verbose(False)
llama.llama_backend_init()


def quantized(source: Path, kind: str) -> Path:
    """The copy of `source` with every matrix in one of `FOUR_BIT_TYPES`, made if it is missing."""
    path = source.with_stem(kind)
    if not path.exists():
        settings = llama.llama_model_quantize_default_params()
        settings.ftype, settings.pure = FOUR_BIT_TYPES[kind], True
        unfinished = path.with_suffix(".partial")
        if llama.llama_model_quantize(bytes(source), bytes(unfinished), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not write {unfinished}")
        unfinished.rename(path)
    return path


def _tokens_per_second(context: llama.llama_context_p, batches: Sequence[Sequence[int]]) -> float:
    start = time.perf_counter()
    for ids in batches:
        tokens = (llama.llama_token * len(ids))(*ids)
        if llama.llama_decode(context, llama.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError("llama_decode failed")
        llama.llama_synchronize(context)
    return sum(map(len, batches)) / (time.perf_counter() - start)


def measure(
    path: Path, prompt_tokens: int, generation_tokens: int, trials: int
) -> dict[str, float]:
    """Median tokens a second, under the keys that `mlx-spark bench` uses."""
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    if model is None:
        raise RuntimeError(f"llama.cpp could not load {path}")
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = max(512, prompt_tokens + generation_tokens)
    settings.n_threads = settings.n_threads_batch = len(os.sched_getaffinity(0))
    context = llama.llama_init_from_model(model, settings)
    if context is None:
        raise RuntimeError(f"llama.cpp could not start on {path}")
    _tokens_per_second(context, [range(min(32, prompt_tokens)), [1], [2], [3]])
    prefill, decode = [], []
    for _ in range(trials):
        llama.llama_memory_clear(llama.llama_get_memory(context), True)
        prefill.append(_tokens_per_second(context, [range(prompt_tokens)]))
        decode.append(_tokens_per_second(context, [[token] for token in range(generation_tokens)]))
    llama.llama_free(context)
    llama.llama_model_free(model)
    return {"prefill_tps": statistics.median(prefill), "decode_tps": statistics.median(decode)}
