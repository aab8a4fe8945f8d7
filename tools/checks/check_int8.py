"""Quantizes ResNet-18 with MXNet's own tool, converts it to ONNX, and counts the images on which both pick one class.

    .envs/mxnet/bin/python tools/checks/check_int8.py [ARCHITECTURE...]

The weights are random, and the last layer is fitted to tell ten kinds of image apart. A wholly random network would
pick one class for every image, or one by a margin far below the rounding of int8.
An architecture is one of gluon.model_zoo.vision that ends in a dense layer.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
import onnxruntime
from mxnet.contrib.quantization import quantize_model
from mxnet.gluon.model_zoo import vision

import netfmt

CLASSES, IMAGES, SIZE, BATCH_SIZE = 10, 200, 64, 50
LEAST_AGREEMENT = 0.95
random = np.random.default_rng(0)
PATTERNS = random.standard_normal((CLASSES, 3, 8, 8)).repeat(SIZE // 8, 2).repeat(SIZE // 8, 3)


def images(count, contrast):
    """A pattern under noise, and its label."""
    labels = np.arange(count) % CLASSES
    return np.float32(contrast * PATTERNS[labels] + random.standard_normal((count, 3, SIZE, SIZE))), labels


def fitted(architecture, contrast, prefix):
    network = getattr(vision, architecture)(classes=CLASSES)
    network.initialize(mx.init.Xavier("gaussian", "in", 2))
    x, labels = images(IMAGES, contrast)
    for layer in layers_of(network):
        if isinstance(layer, mx.gluon.nn.BatchNorm):
            layer._kwargs["momentum"] = 0
    with mx.autograd.record():  # which gives each BatchNorm the statistics of its input
        y = network(mx.nd.array(x[:BATCH_SIZE]))
    y.backward()
    features = network.features(mx.nd.array(x)).asnumpy().reshape(IMAGES, -1)
    centres = np.stack([features[labels == label].mean(0) for label in range(CLASSES)]) - features.mean(0)
    weight, bias = network.output.collect_params().values()
    weight.set_data(centres.reshape(weight.shape))
    bias.set_data(-centres @ features.mean(0) - (centres**2).sum(1) / 2)
    network.hybridize()
    network(mx.nd.array(x[:1]))
    network.export(prefix)
    return mx.model.load_checkpoint(prefix, 0)


def layers_of(block):
    layers = []
    block.apply(layers.append)
    return layers


def classes_in_mxnet(symbol, weights, x):
    values = {name: array.copy() for name, array in weights.items()}
    operator, scores = mx.nd.CachedOp(symbol), []
    for batch in np.split(x, len(x) // BATCH_SIZE):
        values["data"] = mx.nd.array(batch)
        scores.append(operator(*(values[name] for name in symbol.list_inputs())).asnumpy())
    return np.concatenate(scores).argmax(1)


def agrees(architecture, contrast, folder):
    symbol, arguments, states = fitted(architecture, contrast, str(folder / "float"))
    x, labels = images(IMAGES, contrast)
    in_floats = classes_in_mxnet(symbol, arguments | states, x)
    samples = mx.io.NDArrayIter(images(BATCH_SIZE, contrast)[0], batch_size=BATCH_SIZE)
    options = {"label_names": None, "calib_mode": "naive", "calib_data": samples, "quantized_dtype": "auto"}
    symbol, arguments, states = quantize_model(
        symbol.get_backend_symbol("MKLDNN_QUANTIZE"), arguments, states, **options
    )
    symbol = symbol.get_backend_symbol("MKLDNN_QUANTIZE")
    mx.model.save_checkpoint(str(folder / "int8"), 0, symbol, arguments, states)
    theirs = classes_in_mxnet(symbol, arguments | states, x)
    shapes = {"data": (-1, 3, SIZE, SIZE)}
    netfmt.convert(folder / "int8-symbol.json", folder / "int8.onnx", input_shapes=shapes, check=False)
    session = onnxruntime.InferenceSession(folder / "int8.onnx", providers=["CPUExecutionProvider"])
    ours = session.run(None, {"data": x})[0].argmax(1)
    print(
        f"{architecture}: the same class on {(ours == theirs).sum()} of {IMAGES} images. "
        f"MXNet picks {len(set(theirs))} classes, the right one on {(theirs == labels).sum()}, "
        f"and that of its own float network on {(theirs == in_floats).sum()}"
    )
    return (ours == theirs).mean() >= LEAST_AGREEMENT and len(set(theirs)) == CLASSES


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("architectures", nargs="*", default=["resnet18_v1"])
    parser.add_argument("--contrast", type=float, default=0.7, help="a pattern's strength. Less makes more close calls")
    arguments = parser.parse_args()
    mx.random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        results = [agrees(name, arguments.contrast, Path(folder)) for name in arguments.architectures]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
