"""Runs function cases in the real frameworks, and through netfmt's exporters."""

import re
import tempfile
import warnings
from pathlib import Path

import netfmt
from netfmt.errors import ShapeError
from netfmt.graph.catalogue import spec_of
from netfmt.graph.dims import SymbolicError
from tests.support.function_cases.table import SIZES
from tests.support.oracles import jobs


def in_nnabla(cases):
    """For each case, nnabla's outputs or its error. netfmt has no part in these calls."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(cases))]
        for folder, case in zip(folders, cases):
            job = {"name": spec_of(case.type).python_name, "operands": len(case.arrays), "arguments": case.arguments}
            jobs.prepare(folder, job, {str(at): array for at, array in enumerate(case.arrays) if array is not None})
        return jobs.run("nnabla", folders)


FILES = {"nnp": "model.nnp", "mxnet": "model-symbol.json"}


# What nnabla's CPU build cannot run from a file, whoever wrote it.
UNRUNNABLE = re.compile("not_implemented|Communicator")


def inferred(case):
    """The output shapes, or the reason why netfmt refuses the call."""
    try:
        return [variable.shape for variable in case.program().outputs.values()]
    except ShapeError as error:
        return str(error)


def export(case, target, folder):
    """Run the case in ONNX Runtime, or save it as a job for the target's worker.

    Unless netfmt warns, as it does when it fixes the batch, the model is saved at another batch size than it runs at.
    """
    try:
        with warnings.catch_warnings(action="error", category=netfmt.NetfmtWarning):
            model = case.model(variable_batch=True)
            model.proto.network[0].batch_size = 5
            return _export(model, case, target, folder)
    except (SymbolicError, netfmt.NetfmtWarning):
        with warnings.catch_warnings(action="ignore", category=netfmt.NetfmtWarning):
            return _export(case.model(), case, target, folder)


def _export(model, case, target, folder):
    if target == "onnx":
        return list(netfmt.run(model, case.inputs).values())
    jobs.prepare(folder, {"archive": FILES[target], "batch_size": SIZES["B"]}, case.inputs)
    netfmt.save(folder / FILES[target], model, durable=False)
    return folder
