"""A seeded LeNet for the demo, the docs and the tests: `python tests/support/lenet.py lenet.nnp`."""

import io
import sys

import netfmt
from netfmt import functions as F


def lenet() -> netfmt.Model:
    layers = netfmt.Layers(seed=0)
    x = netfmt.Variable([4, 1, 28, 28])
    h = F.relu(F.max_pooling(layers.convolution(x, 6, (5, 5), name="conv1"), (2, 2)))
    h = F.relu(F.max_pooling(layers.convolution(h, 16, (5, 5), name="conv2"), (2, 2)))
    h = F.relu(layers.affine(h, 50, name="fc1"))
    y = F.softmax(layers.affine(h, 10, name="fc2"))
    contents = {
        "networks": [{"name": "lenet", "batch_size": 4, "outputs": {"y": y}, "names": {"x": x}}],
        "executors": [{"name": "runtime", "network": "lenet", "data": ["x"], "output": ["y"]}],
    }
    archive = io.BytesIO()
    netfmt.save(archive, contents)
    return netfmt.load(io.BytesIO(archive.getvalue()))


if __name__ == "__main__":
    netfmt.save(sys.argv[1], lenet())
