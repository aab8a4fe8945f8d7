"""Measure how a folder conversion scales: `python -m tools.benchmarks.fleet`.

Each model is a LeNet, converted from .nnp to ONNX and checked. Each run is one whole `netfmt` process with its workers.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import netfmt
from tests.support.lenet import lenet
from tools.benchmarks.large_model import Usage, measure

MODELS_IN_A_FOLDER = 100


def write_fleet(folder: Path, model: Path, count: int) -> None:
    for number in range(count):
        copy = folder / str(number // MODELS_IN_A_FOLDER) / f"{number}.nnp"
        copy.parent.mkdir(parents=True, exist_ok=True)
        os.link(model, copy)


def convert_fleet(folder: Path, count: int, jobs: int) -> tuple[float, Usage]:
    source, target = folder / f"models-{count}", folder / "converted"
    if not source.exists():
        write_fleet(source, folder / "lenet.nnp", count)
    start = time.perf_counter()
    usage = measure("convert", source, target, "--to", "onnx", "--jobs", str(jobs))
    seconds = time.perf_counter() - start
    shutil.rmtree(target)
    return seconds, usage


def seconds_for_one(folder: Path, rounds: int = 200) -> float:
    """A plain call of `convert`, in a process that has made one already."""
    netfmt.convert(folder / "lenet.nnp", folder / "first.onnx")
    start = time.perf_counter()
    for number in range(rounds):
        netfmt.convert(folder / "lenet.nnp", folder / f"{number}.onnx")
    return (time.perf_counter() - start) / rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=1000, help="the large run has ten times as many")
    count = parser.parse_args().models
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        netfmt.save(folder / "lenet.nnp", lenet())
        runs = {run: convert_fleet(folder, *run) for run in ((count, 1), (count, 2), (10 * count, 2))}
        alone = seconds_for_one(folder)
    print("| models | workers | time | peak memory of one process |\n| --- | --- | --- | --- |")
    for (models, jobs), (seconds, usage) in runs.items():
        print(f"| {models:,} | {jobs} | {seconds:.1f} s | {usage.peak_bytes / 2**20:.0f} MiB |")
    one, two, large = (seconds for seconds, _ in runs.values())
    print(f"\nTwo workers are {one / two:.2f} times as fast as one.")
    print(f"Ten times the models take {large / two:.1f} times as long.")
    print(f"A model takes {1e3 * one / count:.1f} ms in a folder, and {1e3 * alone:.1f} ms in a plain call of convert.")


if __name__ == "__main__":
    main()
