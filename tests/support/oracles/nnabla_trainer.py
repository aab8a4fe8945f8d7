"""Trains archives with the loop of `nnabla_cli train`. Runs in nnabla's interpreter.

Its argument is a JSON list of [archive, batches.npz, first iteration, archive to write]. Each array of the .npz has
a variable's name, and one batch for each iteration.
"""

import contextlib
import json
import os
import sys
import zipfile
from types import SimpleNamespace

import nnabla as nn
import numpy as np
from nnabla.utils import load
from nnabla.utils.cli.train import _update
from nnabla.utils.cli.utility import save_optimizer_states


class Batches:
    def __init__(self, columns):
        self.variables = list(columns)
        self.next = zip(*columns.values()).__next__


def train(archive, batches, first, result):
    nn.clear_parameters()
    arrays = dict(np.load(batches))
    steps, batch_size = next(iter(arrays.values())).shape[:2]
    info = load.load([archive], prepare_data_iterator=False, batch_size=batch_size)
    name, optimizer = next(iter(info.optimizers.items()))
    columns = {
        column: arrays[variable.name].reshape(steps, *variable.variable_instance.shape)
        for variable, column in optimizer.dataset_assign.items()
    }
    config = SimpleNamespace(
        optimizers={name: SimpleNamespace(optimizer=optimizer, data_iterators=[Batches(columns)])},
        global_config=info.global_config,
        training_config=SimpleNamespace(iter_per_epoch=10**9, max_epoch=1),
    )
    for iteration in range(first, first + steps):
        _update(iteration, config, SimpleNamespace(variables=None), contextlib.nullcontext())

    base = os.path.splitext(result)[0]
    nn.save_parameters(f"{base}.h5")
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(result, "w") as target:
        target.writestr("network.nntxt", source.read("network.nntxt"))
        target.write(f"{base}.h5", "parameter.h5")
        for file in save_optimizer_states(base, ".h5", config):
            target.write(file, file[len(base) + 1 :])


if __name__ == "__main__":
    for job in json.loads(sys.argv[1]):
        train(*job)
