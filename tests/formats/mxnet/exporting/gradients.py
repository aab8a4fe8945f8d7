"""Gradients of a weighted sum of the outputs. A script for both frameworks' interpreters: FRAMEWORK LEDGER."""

import json
import signal
import sys
from pathlib import Path

import numpy as np


def weights_of(shape):
    return np.cos(np.arange(1, np.prod(shape, dtype=int) + 1), dtype=np.float32).reshape(shape)


def in_nnabla(job):
    """By the position of the operand. It stops at the first input that nnabla will not differentiate, as a label."""
    import nnabla as nn
    from nnabla import function_bases, functions

    for count in range(len(job["operands"]), 0, -1):
        operands = [x if x is None else nn.Variable.from_numpy_array(np.array(x, np.float32)) for x in job["operands"]]
        wanted = {position: x for position, x in enumerate(operands[:count]) if x is not None}
        for x in wanted.values():
            x.need_grad = True
            x.grad.zero()
        try:
            outputs = getattr(function_bases, job["name"])(*operands, **job["arguments"], n_outputs=job["outputs"])
            outputs = outputs if isinstance(outputs, tuple) else [outputs]
            loss = sum(functions.sum(y * nn.Variable.from_numpy_array(weights_of(y.shape))) for y in outputs)
            loss.forward()
            loss.backward()
        except RuntimeError:
            continue
        return {position: x.g.tolist() for position, x in wanted.items()}
    return {}


def in_mxnet(job):
    """By the name of the argument, from autograd on a Gluon block."""
    import mxnet as mx

    block = mx.gluon.SymbolBlock(mx.sym.load_json(job["symbol"]), [mx.sym.var(name) for name in job["inputs"]])
    for name, parameter in block.collect_params().items():
        parameter.initialize(mx.init.Zero())
        parameter.set_data(mx.nd.array(job["tensors"][name]))
    inputs = {name: mx.nd.array(np.atleast_1d(x)) for name, x in job["inputs"].items()}
    for x in inputs.values():
        x.attach_grad()
    try:
        with mx.autograd.record():
            outputs = block(*inputs.values())
            outputs = outputs if isinstance(outputs, list) else [outputs]
            loss = sum((y * mx.nd.array(weights_of(y.shape))).sum() for y in outputs)
        loss.backward()
        trained = {name: p.grad() for name, p in block.collect_params().items() if p.grad_req != "null"}
        return {name: x.asnumpy().tolist() for name, x in ({k: x.grad for k, x in inputs.items()} | trained).items()}
    except mx.MXNetError as error:
        return str(error)[-300:]


if __name__ == "__main__":
    signal.alarm(300)  # a bad index can hang MXNet
    compute, ledger = {"nnabla": in_nnabla, "mxnet": in_mxnet}[sys.argv[1]], Path(sys.argv[2])
    ledger.write_text(json.dumps({key: compute(job) for key, job in json.loads(ledger.read_text()).items()}))
