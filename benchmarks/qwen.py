"""Prints the speed of `mlx-spark bench` on the Qwen slice as a multiple of llama.cpp's."""

import argparse
import json
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import llama_cpp_speed

RELEASE_BUILD = Path(__file__).parent.parent / "target" / "release" / "mlx-spark"
RATES = {"decode": "decode_tps", "prefill": "prefill_tps"}

Report = dict[str, Any]


def bench(command: Path, model: Path, prompt: int, generation: int, *flags: str) -> Report:
    """The report of `mlx-spark bench`, with the peak resident memory that the system saw."""
    sizes = [f"--prompt-tokens={prompt}", f"--generation-tokens={generation}"]
    arguments = [
        str(command),
        "bench",
        "--device=cpu",
        f"--model={model}",
        "--json",
        *sizes,
        *flags,
    ]
    child = subprocess.Popen(arguments, stdout=subprocess.PIPE)
    assert child.stdout is not None
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, arguments)
    return {**json.loads(output), "resident_bytes": usage.ru_maxrss * 1024}


def in_child(function: Any, *arguments: Any) -> Any:
    """Keeps llama.cpp's memory out of this process, whose peak our command would inherit."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def compare(args: argparse.Namespace, model: Path, files: list[Path]) -> Report:
    sizes = args.prompt_tokens, args.generation_tokens
    ours = bench(args.command, model, *sizes, f"--num-trials={args.trials}")
    peers = {
        path.stem: in_child(llama_cpp_speed.measure, path, *sizes, args.trials) for path in files
    }
    four = bench(args.command, model, 8, 8, "--batch-size=4", f"--num-trials={args.trials}")
    return {
        "ours": ours,
        "llama.cpp": peers,
        "four_rows": 4 * ours["decode_tps"] / four["decode_tps"],
    }


def show(name: str, result: Report) -> None:
    ours, peers = result["ours"], result["llama.cpp"]
    print(name)
    for stage, key in RATES.items():
        theirs = ", ".join(f"{kind} {rates[key]:.1f}" for kind, rates in peers.items())
        ratio = ours[key] / max(rates[key] for rates in peers.values())
        print(
            f"  {stage:8}{ratio:5.2f} times llama.cpp: {ours[key]:.1f} tokens a second ({theirs})"
        )
    resident, weights = ours["resident_bytes"] / 1e6, ours["weight_bytes"] / 1e6
    print(f"  memory  {resident:.0f} MB resident at the peak, for {weights:.0f} MB of weights")
    print(f"  copies  {ours['copied_bytes']} bytes")
    print(f"  4 rows  {result['four_rows']:.2f} times the time of one", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slice", type=Path, help="from qwen_slice.py; 4-bit copies are added to it")
    parser.add_argument("--command", type=Path, default=RELEASE_BUILD)
    parser.add_argument("--prompt-tokens", type=int, default=256)
    parser.add_argument("--generation-tokens", type=int, default=32)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the reports to this file")
    args = parser.parse_args()
    model, gguf, four_bits = args.slice / "hf", args.slice / "bf16.gguf", args.slice / "affine4"
    if not gguf.exists():
        parser.error(f"{gguf} is missing; write the slice with qwen_slice.py")
    if not args.command.exists():
        parser.error(f"{args.command} is missing; run `cargo build --release`")

    if not four_bits.exists():
        convert = ["convert", f"--model={model}", f"--output={four_bits}", "--q-bits=4"]
        subprocess.run([args.command, *convert], check=True)
    four_bit_files = [
        in_child(llama_cpp_speed.quantized, gguf, kind) for kind in llama_cpp_speed.FOUR_BIT_TYPES
    ]
    results = {}
    for name, ours, theirs in [("BF16", model, [gguf]), ("4 bits", four_bits, four_bit_files)]:
        results[name] = compare(args, ours, theirs)
        show(name, results[name])
    if args.json:
        args.json.write_text(json.dumps({"version": 1, "results": results}, indent=1))


if __name__ == "__main__":
    main()
