"""Converts whole MXNet networks to ONNX, and compares ONNX Runtime's outputs with real MXNet's.

    python tools/checks/check_mxnet_zoo.py                      every architecture in gluon.model_zoo.vision
    python tools/checks/check_mxnet_zoo.py resnet18_v1 net-symbol.json:data=3,112,112 bert-symbol.json:ids=384:length=

Run it with an interpreter that has MXNet 1.9.1 and netfmt. Shapes leave out the batch, which stays variable.
Weights are random. An error is measured against the part of an output that changes with the input,
so a network whose outputs have died out or saturated fails too.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from pathlib import Path

# The fused convolutions of MXNet's oneDNN back end miscompute some residual networks.
os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"

import mxnet as mx
import numpy as np
import onnxruntime
from mxnet.gluon.model_zoo import vision

import netfmt

BATCH_SIZE = 2
TOLERANCE = 1e-3
ZOO = [name for name in dir(vision) if name.islower() and callable(getattr(vision, name)) and name[:4] != "get_"]


def network(argument):
    """The symbol file's text, and the shapes of its inputs."""
    if argument in ZOO:
        size = 299 if argument == "inception_v3" else 224
        return getattr(vision, argument)()(mx.sym.var("data")).tojson(), {"data": (BATCH_SIZE, 3, size, size)}
    path, *inputs = argument.split(":")
    sizes = dict(entry.split("=") for entry in inputs)
    shapes = {name: (BATCH_SIZE, *(int(size) for size in text.split(",") if size)) for name, text in sizes.items()}
    return Path(path).read_text(), shapes


def random_input(random, shape):
    """Images, or else the small whole numbers that tokens and lengths are."""
    return random.standard_normal(shape) if len(shape) > 2 else np.floor(random.exponential(8, shape))


def random_weight(random, name, shape):
    if name.endswith(("gamma", "var")):
        return random.uniform(0.5, 1.5, shape)
    return random.standard_normal(shape, np.float32) * (math.prod(shape[1:]) ** -0.5 * 1.4 if shape[1:] else 0.1)


def forward(symbol, values, is_train=False):
    arguments = {name: values[name] for name in symbol.list_arguments()}
    states = {name: values[name] for name in symbol.list_auxiliary_states()}
    return [y.asnumpy() for y in symbol.bind(mx.cpu(), arguments, aux_states=states, grad_req="null").forward(is_train)]


def calibrate(symbol, values):
    """Give each BatchNorm about the statistics of its input, which keeps deep networks in range."""
    document = json.loads(symbol.tojson())
    for node in document["nodes"]:
        if node["op"] == "BatchNorm":
            node.setdefault("attrs", {}).update(momentum="0", use_global_stats="False")
    forward(mx.sym.load_json(json.dumps(document)), values, is_train=True)
    for name in symbol.list_auxiliary_states():
        if name.endswith("var"):
            values[name] += 0.3 * values[name].mean() + 1e-2


def worst_error(text, shapes, folder):
    symbol, random = mx.sym.load_json(text), np.random.default_rng(0)
    argument_shapes, _, state_shapes = symbol.infer_shape(**shapes)
    states = symbol.list_auxiliary_states()
    values = {
        name: mx.nd.array(random_input(random, shape) if name in shapes else random_weight(random, name, shape))
        for name, shape in zip(symbol.list_arguments() + states, argument_shapes + state_shapes)
    }
    if states:
        calibrate(symbol, values)
    weights = {f"{'aux' if name in states else 'arg'}:{name}": x for name, x in values.items() if name not in shapes}
    mx.nd.save(str(folder / "net-0000.params"), weights)
    (folder / "net-symbol.json").write_text(text)
    open_shapes = {name: (-1, *shape[1:]) for name, shape in shapes.items()}
    netfmt.save(folder / "net.onnx", netfmt.load(folder / "net-symbol.json", input_shapes=open_shapes), durable=False)
    session = onnxruntime.InferenceSession(str(folder / "net.onnx"), providers=["CPUExecutionProvider"])
    if [y.name for y in session.get_outputs()] != symbol.list_outputs():
        return math.inf
    found = session.run(None, {x.name: values[x.name].asnumpy() for x in session.get_inputs()})
    expected = forward(symbol, values)
    others = forward(symbol, values | {name: mx.nd.array(random_input(random, s)) for name, s in shapes.items()})
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.max(
            [
                np.abs(got - want).max() / np.abs(want - other).max() if got.shape == want.shape else math.inf
                for got, want, other in zip(found, expected, others)
            ]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=ZOO)
    networks, failed = parser.parse_args().networks, 0
    for argument in networks:
        with tempfile.TemporaryDirectory() as folder:
            try:
                error = worst_error(*network(argument), Path(folder))
                verdict = f"{'ok' if error < TOLERANCE else 'WRONG'} {error:.1e}"
            except netfmt.NetfmtError as refusal:
                verdict = f"REFUSED {refusal}"
        failed += not verdict.startswith("ok")
        print(argument, verdict, flush=True)
    print(f"{len(networks) - failed} of {len(networks)} match")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
