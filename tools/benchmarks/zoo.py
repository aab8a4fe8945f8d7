"""Times ONNX Runtime on netfmt's export against real MXNet at its best, on one thread each, and prints a table.

    .envs/mxnet/bin/python tools/benchmarks/zoo.py ZOO [PATTERN...]

ZOO is a folder of checkpoints, each with an .npz of sample inputs and of the shapes that leave its sizes free. The
export keeps those sizes free. An image model runs on one image of --size pixels, and any other on its first sample.
MXNet's time is the better of its plain graph and the one that oneDNN fuses, both with static memory and shapes.
A time is the least CPU time of a few runs. An SSD's head is the network up to its last convolutions.
"""

import argparse
import fnmatch
import json
import os
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", MXNET_ENGINE_TYPE="NaiveEngine", MXNET_SUBGRAPH_VERBOSE="0")

import mxnet as mx
import numpy as np
import onnx
import onnxruntime

import netfmt

SECONDS_PER_MODEL = 0.6
LEAST_ROUNDS = 2


def sample_inputs(arrays, free, size):
    inputs = {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}
    if size and len(inputs) == 1:
        ((name, x),) = inputs.items()
        if x.ndim == 4 and "height" in free[name]:
            margins = [
                (0, max(size - have, 0) if isinstance(dim, str) else 0) for dim, have in zip(free[name], x.shape)
            ]
            image = np.pad(x[:1], margins, mode="reflect")
            inputs[name] = image[tuple(slice(size if isinstance(dim, str) else None) for dim in free[name])].copy()
    return inputs


def mxnet_runs(path, inputs):
    """MXNet's CPU build cannot run float16, so such a model gets float32."""
    symbol = mx.sym.load_json(path.read_text().replace('"__dtype__": "2"', '"__dtype__": "0"'))
    stored = mx.nd.load(str(path).replace("-symbol.json", "-0000.params"))
    values = {key.partition(":")[2]: x for key, x in stored.items()}
    values |= {name: mx.nd.array(x, dtype=x.dtype) for name, x in inputs.items()}
    values = {name: x.astype("float32") if x.dtype == np.float16 else x for name, x in values.items()}

    def prepared(graph, flags):
        operator = mx.nd.CachedOp(graph, flags)
        operands = [values[name].copy() for name in graph.list_inputs()]  # oneDNN rearranges weights in place

        def run():
            results = operator(*operands)
            return [y.asnumpy() for y in (results if isinstance(results, list) else [results])]

        run()
        return run

    runs = []
    for graph in symbol, symbol.get_backend_symbol("MKLDNN"):
        names = graph.list_inputs()
        roles = {"data_indices": [], "param_indices": []}
        for position, name in enumerate(names):
            roles["data_indices" if name in inputs else "param_indices"].append(position)
        try:
            runs.append(prepared(graph, [("static_alloc", True), ("static_shape", True), *roles.items()]))
        except mx.MXNetError:
            runs += [] if runs else [prepared(graph, [])]
    return runs


def onnx_run(path, free, inputs, outputs=()):
    """A function that runs the export, and the number of its nodes."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", netfmt.NetfmtWarning)
        target = Path(folder, "net.onnx")
        netfmt.convert(path, target, input_shapes=free, outputs=outputs, check=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(target, options, providers=["CPUExecutionProvider"])
        count = len(onnx.load(target).graph.node)
    feed = {x.name: inputs[x.name] for x in session.get_inputs()}
    session.run(None, feed)
    return lambda: session.run(None, feed), count


def last_convolutions(nodes):
    feeds_one = set()
    for index, node in reversed(list(enumerate(nodes))):
        if index in feeds_one or node["op"] == "Convolution":
            feeds_one.update(source for source, *_ in node["inputs"])
    return [node["name"] for index, node in enumerate(nodes) if node["op"] == "Convolution" and index not in feeds_one]


def least_times(runs):
    """They take turns, so that a busy machine slows them all alike."""
    times, start = [[] for _ in runs], time.process_time()
    while len(times[0]) < LEAST_ROUNDS or time.process_time() - start < SECONDS_PER_MODEL:
        for run, samples in zip(runs, times):
            before = time.process_time()
            run()
            samples.append(time.process_time() - before)
    return [min(samples) for samples in times]


def measure(path, size):
    """Prints a row. Returns the ratios of the times and of the nodes, and for an SSD that of the whole to its head."""
    name, document = path.name.removesuffix("-symbol.json"), json.loads(path.read_text())
    with np.load(path.with_name(f"{name}.npz")) as arrays:
        free = json.loads(str(arrays["free"]))
        inputs = sample_inputs(arrays, free, size)
    run, count = onnx_run(path, free, inputs)
    heads = [onnx_run(path, free, inputs, last_convolutions(document["nodes"]))[0]] if "ssd" in name else []
    with mx.np_shape("is_np_shape" in document.get("attrs", {})):
        ours, *others = least_times([run, *heads, *mxnet_runs(path, inputs)])
    theirs, source_count = min(others[len(heads) :]), sum(node["op"] != "null" for node in document["nodes"])
    shape = " x ".join(map(str, next(iter(inputs.values())).shape))
    cells = name, shape, f"{1000 * ours:.2f}", f"{1000 * theirs:.2f}", f"{ours / theirs:.2f}", count, source_count
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return ours / theirs, count / source_count, ours / others[0] if heads else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--size", type=int, default=224, help="0 runs every model on its first sample")
    arguments = parser.parse_args()
    print("| model | input | ONNX Runtime, ms | MXNet, ms | ratio | nodes | MXNet's nodes |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    results, refusals = {}, []
    for path in sorted(arguments.zoo.glob("*-symbol.json")):
        name = path.name.removesuffix("-symbol.json")
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns):
            try:
                results[name] = measure(path, arguments.size)
            except netfmt.NetfmtError as error:
                refusals.append(f"Refused: {error}")
    if not results:
        sys.exit("\n".join(refusals) or f"{arguments.zoo} has no such checkpoint")
    times, counts, _ = zip(*results.values())
    worst = max(results, key=lambda name: results[name][0])
    print(f"\nGeometric mean of {len(results)} models: {statistics.geometric_mean(times):.2f} of MXNet's time", end="")
    print(f", with {statistics.geometric_mean(counts):.2f} times its nodes. Worst: {worst}, {results[worst][0]:.2f}.")
    tails = [f"{name} takes {tail:.2f} times as long as its head." for name, (_, _, tail) in results.items() if tail]
    print(*tails, *refusals, sep="\n")
    return int(bool(refusals))


if __name__ == "__main__":
    sys.exit(main())
