"""Check that an archive's training goes on in a Learner as it does in nnabla: `tools/checks/check_resume.py FILE`.

Run it with MXNet's interpreter. NNABLA_PYTHON names nnabla's. Inputs of one value a sample get labels of 0 or 1.

A bias just before a BatchNorm is left out. Its true gradient is 0, so what Adam does to it is magnified rounding error.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import netfmt
from netfmt.gluon import Learner
from tests.support.nnabla_training import differences, train_in_nnabla

TOLERANCE = 1e-4


def rotated(batches, shift):
    """The same batches with their samples in another order, which changes only the rounding."""
    return [{name: np.roll(values, shift, axis=0) for name, values in batch.items()} for batch in batches]


def biases_before_batch_norm(model):
    """The biases of layers whose only reader subtracts the batch's own mean."""
    network = next(network for network in model.proto.network if network.name == model.proto.optimizer[0].network_name)
    biases = set()
    for layer in network.function:
        if layer.type in ("Affine", "Convolution", "Deconvolution") and len(layer.input) == 3:
            readers = [function for function in network.function if layer.output[0] in function.input]
            if readers and all(function.batch_normalization_param.batch_stat for function in readers):
                biases.add(layer.input[2])
    return biases


def random_batches(model, count):
    optimizer = model.proto.optimizer[0]
    network = next(network for network in model.proto.network if network.name == optimizer.network_name)
    shapes = {x.name: [network.batch_size if size < 0 else size for size in x.shape.dim] for x in network.variable}
    random = np.random.default_rng(0)

    def draw(shape):
        return (random.integers(2, size=shape) if np.prod(shape[1:]) == 1 else random.normal(size=shape)).astype("f")

    def batch():
        columns = {x.data_name: draw(shapes[x.variable_name]) for x in optimizer.data_variable}
        return {x.variable_name: columns[x.data_name] for x in optimizer.data_variable}

    return [batch() for _ in range(count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    model = netfmt.load(options.file)
    optimizer, batches = model.proto.optimizer[0], random_batches(model, options.steps)
    updates = max((state.t for state in model.solver_states.get(optimizer.name, {}).values()), default=0)
    learner = Learner(model)
    for batch in batches:
        learner.train_on_batch(batch)
    first = updates * max(optimizer.update_interval, 1)
    with tempfile.TemporaryDirectory() as folder:
        jobs = [(options.file, rotated(batches, shift), first, Path(folder, f"{shift}.nnp")) for shift in range(4)]
        expected, *reordered = train_in_nnabla(os.environ["NNABLA_PYTHON"], jobs)
        found = differences(learner.to_model(), expected)
        own = [differences(other, expected) for other in reordered]
    left_out = biases_before_batch_norm(model)
    found = {name: error for name, error in found.items() if name.partition(":")[0] not in left_out}
    rounding = {name: max(run[name] for run in own) for name in found}
    print(f"{options.file}: {options.steps} steps after {updates}. The largest differences from nnabla:")
    for name in sorted(found, key=found.get, reverse=True)[:3]:
        print(f"  {name}: {found[name]:.1e} (nnabla from itself, with the samples reordered: {rounding[name]:.1e})")
    if left_out:
        print(f"Left out, as the true gradient of a bias before a BatchNorm is 0: {', '.join(sorted(left_out))}")
    above = [name for name in found if found[name] > TOLERANCE]
    print(f"Above the limit: {', '.join(above) or 'none'}")
    return int(bool(above))


if __name__ == "__main__":
    sys.exit(main())
