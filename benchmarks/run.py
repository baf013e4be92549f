"""Prints MLX-Spark's speed on the CPU as a multiple of PyTorch's, worst first."""

import argparse
import json
import statistics
from pathlib import Path

import general  # noqa: F401 (registers its families)
import products  # noqa: F401 (registers its families)
import torch
import training  # noqa: F401 (registers its families)
from harness import FAMILIES, measure

import mlx_spark.core as mx


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"some of {', '.join(FAMILIES)}; all if none")
    parser.add_argument("--match", default="", help="run only cases whose name contains this")
    parser.add_argument("--seconds", type=float, default=0.06, help="for each case and library")
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    args = parser.parse_args()
    if unknown := set(args.families) - set(FAMILIES):
        parser.error(f"unknown families: {', '.join(sorted(unknown))}")
    mx.set_default_device(mx.cpu)

    rows = []
    for name in args.families or FAMILIES:
        for case in FAMILIES[name]():
            if args.match in case.name:
                ours, theirs = measure(case, args.seconds)
                rows.append((theirs / ours, ours, theirs, name, case.name))
    if not rows:
        parser.error(f"no case's name contains {args.match!r}")
    rows.sort()

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"{'ratio':>6} {'ours, us':>10} {'torch, us':>10}  case")
    by_family: dict[str, list[float]] = {}
    for ratio, ours, theirs, name, label in rows:
        print(f"{ratio:6.2f} {ours * 1e6:10.1f} {theirs * 1e6:10.1f}  {name}: {label}")
        by_family.setdefault(name, []).append(ratio)
    means = {name: statistics.geometric_mean(ratios) for name, ratios in by_family.items()}
    print(f"\n{'mean':>6} {'worst':>6} {'cases':>6}  family")
    for name in sorted(means, key=means.__getitem__):
        print(f"{means[name]:6.2f} {by_family[name][0]:6.2f} {len(by_family[name]):6}  {name}")
    print(f"{statistics.geometric_mean(means.values()):6.2f} {rows[0][0]:6.2f} {len(rows):6}  all")
    if args.json:
        keys = ("ratio", "seconds", "torch_seconds", "family", "case")
        cases = [dict(zip(keys, row, strict=True)) for row in rows]
        args.json.write_text(json.dumps({"version": 1, "cases": cases}, indent=1))


if __name__ == "__main__":
    main()
