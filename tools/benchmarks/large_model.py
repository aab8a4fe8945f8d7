"""Measure `run` and a checked import on a model of 2.3 GB: `python -m tools.benchmarks.large_model`.

Each figure is that of one whole `netfmt` process. It needs four times the model's size on disk, and Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

FLOAT = onnx.TensorProto.FLOAT
WIDTH = 4096
LAYER_BYTES = 4 * WIDTH * WIDTH


class Usage(NamedTuple):
    cpu_seconds: float
    peak_bytes: int
    printed: str


def write_model(folder: Path, layers: int) -> None:
    """Dense layers with their weights in a second file, as ONNX stores any model over 2 GiB."""
    generator = np.random.default_rng(0)
    weights, nodes = [], []
    with open(folder / "model.onnx.data", "wb") as file:
        for layer in range(layers):
            weight = onnx.TensorProto(name=f"w{layer}", data_type=FLOAT, dims=[WIDTH] * 2, data_location="EXTERNAL")
            for key, value in ("location", "model.onnx.data"), ("offset", file.tell()), ("length", LAYER_BYTES):
                weight.external_data.add(key=key, value=str(value))
            # This spread keeps the values near 1 at any depth.
            ((generator.random((WIDTH, WIDTH), np.float32) - 0.5) * np.float32((24 / WIDTH) ** 0.5)).tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", weight.name], [f"h{layer}"]))
            nodes.append(helper.make_node("Relu", [f"h{layer}"], [f"x{layer + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{at}", FLOAT, ["batch", WIDTH]) for at in (0, layers))
    graph = helper.make_graph(nodes, "dense", [x], [y], weights)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
    )
    np.save(folder / "x.npy", generator.standard_normal((2, WIDTH), np.float32))


def measure(*arguments: str | Path) -> Usage:
    with subprocess.Popen([sys.executable, "-m", "netfmt", *arguments], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"netfmt {arguments[0]} failed")
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), printed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.3)
    layers = max(round(parser.parse_args().gigabytes * 1e9 / LAYER_BYTES), 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_model(folder, layers)
        source, result, feed = folder / "model.onnx", folder / "model.nnp", f"x0={folder / 'x.npy'}"
        unchecked = measure("convert", source, result, "--no-check")
        result.unlink()
        checked = measure("convert", source, result)
        runs = {"run, ONNX": measure("run", source, "-i", feed), "run, .nnp": measure("run", result, "-i", feed)}
    if "largest error" not in checked.printed:
        sys.exit(f"the check compared no values: {checked.printed}")
    print(f"{layers * LAYER_BYTES / 1e9:.2f} GB of weights\n")
    print("| work | CPU seconds | peak memory, in weights |\n| --- | --- | --- |")
    for work, usage in (runs | {"import, unchecked": unchecked, "import, checked": checked}).items():
        print(f"| {work} | {usage.cpu_seconds:.1f} | {usage.peak_bytes / (layers * LAYER_BYTES):.2f} |")
    ratio = (checked.cpu_seconds - sum(usage.cpu_seconds for usage in runs.values())) / unchecked.cpu_seconds
    print(f"\nThe checked import takes the two runs plus {ratio:.2f} times the unchecked one.")


if __name__ == "__main__":
    main()
