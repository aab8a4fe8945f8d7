"""Runs exported checkpoints in real MXNet."""

import jobs
import mxnet as mx
import numpy as np


def compute(folder, job, arrays):
    symbol = mx.sym.load(str(folder / job["archive"]))
    stored = mx.nd.load(str(folder / "model-0000.params")) or {}
    values = {key.partition(":")[2]: array for key, array in stored.items()}
    values |= {name: mx.nd.array(np.atleast_1d(array)) for name, array in arrays.items()}
    executor = symbol.bind(mx.cpu(), values, aux_states=values, grad_req="null")
    return [output.asnumpy() for output in executor.forward(is_train=False)]


if __name__ == "__main__":
    jobs.serve(compute)
