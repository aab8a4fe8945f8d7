"""Converts the checkpoints of oracles/mxnet_detectors.py, and runs the results beside what real MXNet gave.

A case's .npz has the input shapes that leave its sizes free, and "in:a", "out:0", "in2:a", "out2:0" ... for each run.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import netfmt

_SUFFIXES = {"nnabla": ".nnp", "mxnet": "-symbol.json"}
_RUNNERS = {
    "nnabla": """
        import nnabla
        from nnabla.utils.load import load

        def run(prefix, inputs):
            nnabla.clear_parameters()
            executor = load([prefix + ".nnp"], prepare_data_iterator=False, context="cpu").executors["runtime"]
            for x in executor.dataset_assign:
                x.variable_instance.d = inputs[x.name]
            executor.forward_target.forward(clear_buffer=False)
            return [y.variable_instance.d for y in executor.output_assign]
    """,
    "mxnet": """
        import mxnet as mx

        def run(prefix, inputs):
            symbol, arguments, states = mx.model.load_checkpoint(prefix, 0)
            arguments |= {name: mx.nd.array(inputs[name]) for name in symbol.list_arguments() if name in inputs}
            return [y.asnumpy() for y in symbol.bind(mx.cpu(), arguments, aux_states=states).forward()]
    """,
}
_EACH_CASE = """
        import sys
        import numpy as np

        for prefix in sys.argv[1:]:
            print(prefix)
            np.savez(prefix + ".out.npz", *run(prefix, np.load(prefix + ".in.npz")))
"""


class RecordedCase:
    """`runs` has the inputs by name and the list of MXNet's outputs, for each size."""

    def __init__(self, path):
        self.name, self.symbol = path.stem, path.with_name(f"{path.stem}-symbol.json")
        with np.load(path) as arrays:
            self.free = json.loads(str(arrays["free"]))
            groups = {}
            for key in arrays:
                group, _, name = key.partition(":")
                groups.setdefault(group, {})[name] = arrays[key]
        self.runs = [(groups[key], list(groups[f"out{key[2:]}"].values())) for key in groups if key.startswith("in")]

    def as_onnx(self, folder, **options):
        """A warning would say that a size was fixed."""
        with warnings.catch_warnings():
            warnings.simplefilter("error", netfmt.NetfmtWarning)
            netfmt.convert(self.symbol, folder / "net.onnx", input_shapes=self.free, check=False, **options)
        model = onnx.load(folder / "net.onnx")
        onnx.checker.check_model(model, full_check=True)
        return model

    def in_onnx_runtime(self, folder, **options):
        """For each output of each run: a label, our values and MXNet's."""
        session = onnxruntime.InferenceSession(self.as_onnx(folder, **options).SerializeToString())
        for number, (inputs, expected) in enumerate(self.runs):
            for at, (found, wanted) in enumerate(zip(session.run(None, inputs), expected, strict=True)):
                assert found.dtype == wanted.dtype
                yield f"{self.name}, run {number}, output {at}", found, wanted

    def at_first_size(self, target):
        shapes = {name: x.shape for name, x in self.runs[0][0].items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", netfmt.NetfmtWarning)
            netfmt.convert(self.symbol, target, input_shapes=shapes, check=False)


def record(mxnet, families, folder):
    mxnet.command(Path(__file__).parent / "oracles" / "mxnet_detectors.py", families, folder)
    return {path.stem: RecordedCase(path) for path in sorted(folder.glob("*.npz"))}


def in_framework(name, framework, cases, folder):
    """As `in_onnx_runtime`, for the first run of each case in real nnabla or real MXNet."""
    for case in cases:
        case.at_first_size(folder / f"{case.name}{_SUFFIXES[name]}")
        np.savez(folder / f"{case.name}.in.npz", **case.runs[0][0])
    framework.run(_RUNNERS[name] + _EACH_CASE, *(folder / case.name for case in cases))
    for case in cases:
        with np.load(folder / f"{case.name}.out.npz") as outputs:
            for at, (found, wanted) in enumerate(zip(outputs.values(), case.runs[0][1], strict=True)):
                yield f"{case.name}, output {at}", found, wanted


def assert_close(results):
    for label, found, wanted in results:
        assert found.shape == wanted.shape, label
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, err_msg=label)


def operators_used(cases):
    return {node["op"] for case in cases.values() for node in json.loads(case.symbol.read_text())["nodes"]}


def rules_of(*modules):
    from netfmt.formats.mxnet.importing import RULES

    names = {module.__name__ for module in modules}
    return {operator for operator, rule in RULES.items() if rule.function.__module__ in names}
