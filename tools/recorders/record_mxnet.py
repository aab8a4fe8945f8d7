"""Records what real MXNet computes for tests/support/mxnet_cases.py, and array files as it writes them.

Run it with an interpreter that has MXNet 1.9.1. Given the name of a case, it prints that one instead.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

# The fused convolutions of MXNet's oneDNN back end miscompute some residual networks.
os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

import mxnet as mx  # noqa: E402
import numpy as np  # noqa: E402

from tests.support.mxnet_numpy_cases import CASES  # noqa: E402
from tests.support.mxnet_random_cases import DRAWS, LEVELS, RANDOM_CASES  # noqa: E402

RECORDED = ROOT / "tests" / "formats" / "mxnet" / "importing" / "recorded"


def outputs_of(graph, inputs):
    with mx.np_shape("is_np_shape" in graph.symbol["attrs"]):
        symbol = mx.sym.load_json(json.dumps(graph.symbol))
        values = {name: mx.nd.array(array, dtype=array.dtype) for name, array in (inputs | graph.weights).items()}
        given = {name: values[name].shape for name in symbol.list_arguments() if name in values}
        # An executor cannot allocate an empty array, and Gluon's way cannot run an operator with no gradient.
        if mx.is_np_shape() and any(0 in shape for shape in symbol.get_internals().infer_shape(**given)[1] or [(0,)]):
            results = mx.nd.CachedOp(symbol)(*(values[name] for name in symbol.list_inputs()))
            results = results if isinstance(results, list) else [results]
            return {name: y.asnumpy() for name, y in zip(symbol.list_outputs(), results)}
        names = symbol.list_arguments()
        shapes = symbol.infer_shape(**given)[0]
        arguments = {name: values[name] if name in values else mx.nd.zeros(shape) for name, shape in zip(names, shapes)}
        states = {name: values[name] for name in symbol.list_auxiliary_states()}
        outputs = symbol.bind(mx.cpu(), arguments, aux_states=states, grad_req="null").forward(is_train=False)
        return {name: output.asnumpy() for name, output in zip(symbol.list_outputs(), outputs)}


def encoded(case):
    """For each run, the outputs in order, each with a name, a dtype, a shape and flat values."""
    graph = CASES[case]
    runs = [
        [[name, y.dtype.name, y.shape, shortened(y)] for name, y in outputs_of(graph, x).items()] for x in graph.runs
    ]
    return json.dumps(runs, separators=(",", ":"))


def record_outputs():
    lines = []
    for case in CASES:
        try:
            text = encoded(case)
        except mx.MXNetError:  # oneDNN cannot run it, and a process cannot change its back end
            plain = {**os.environ, "MXNET_MKLDNN_ENABLED": "0", "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0"}
            text = subprocess.check_output([sys.executable, __file__, case], env=plain, text=True).strip()
        lines.append(f'"{case}":{text}')
    (RECORDED / "outputs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def shortened(array):
    values = array.ravel().tolist()
    return [float(f"{value:.7g}") for value in values] if array.dtype.name in ("float16", "float32") else values


def quantiles(draws):
    """The values at LEVELS, and the share of the draws up to each, which differs where draws tie."""
    bounds = np.quantile(draws, LEVELS, method="nearest").astype(np.float64)
    return bounds.tolist(), (draws[:, None] <= bounds).mean(axis=0).tolist()


def record_quantiles():
    mx.random.seed(0)
    lines = []
    for case, graph in RANDOM_CASES.items():
        outputs = outputs_of(graph, graph.inputs).values()
        entries = [[y.shape, y.dtype.name, [quantiles(row) for row in y.reshape(-1, DRAWS)]] for y in outputs]
        lines.append(f'"{case}":{json.dumps(entries, separators=(",", ":"))}')
    (RECORDED / "quantiles.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_array_files():
    table = mx.nd.array([[0, 1, 0], [0, 0, 0], [2, 0, 3]])
    dtypes = "float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"
    typed = {f"arg:{dtype}": table.astype(dtype) for dtype in dtypes}
    mx.nd.save(str(RECORDED / "dtypes.params"), {"aux:mean": table, **typed})
    mx.nd.save(str(RECORDED / "bfloat16.params"), {"w": mx.nd.amp_cast(table, dtype="bfloat16")})
    sparse = {kind: table.tostype(kind) for kind in ("row_sparse", "csr")}
    sparse |= {f"empty_{kind}": mx.nd.sparse.zeros(kind, (3, 3)) for kind in sparse}
    mx.nd.waitall()  # or the file has the row counts from before the arrays were computed
    mx.nd.save(str(RECORDED / "sparse.params"), sparse)
    mx.nd.save(str(RECORDED / "list.nd"), [table, table[2]])
    with mx.np_shape():
        mx.nd.save(str(RECORDED / "version3.params"), {"table": table, "scalar": mx.nd.ones(()) * 5})


if __name__ == "__main__":
    if sys.argv[1:]:
        print(encoded(sys.argv[1]))
    else:
        record_outputs()
        record_quantiles()
        record_array_files()
