"""Simplifies a program for inference. Each pass is a function from a program to one that computes the same."""

from collections.abc import Callable

from netfmt.graph.lowering import lower
from netfmt.graph.passes.constants import fold_constants
from netfmt.graph.passes.layout import cancel_transposes, drop_identities, merge_reshapes
from netfmt.graph.passes.scaling import fold_into_earlier_layers, fold_into_later_layers
from netfmt.graph.program import Program
from netfmt.graph.variable import Call

__all__ = ["PASSES", "fold_constants", "optimize"]

_FOR_TRAINING = {"Dropout", "Unlink", "ClipGradByValue", "ClipGradByNorm", "TopKGrad"}
_ON_WEIGHTS = {"WeightNormalization", "WeightStandardization"}
_WITH_BATCH_NORM = {"FusedBatchNormalization", "FusedConvolution", "SyncBatchNormalization"}


def decompose_for_inference(program: Program) -> Program:
    """Drop what only training needs, and take apart the functions that hide something to fold."""

    def is_kept(call: Call) -> bool:
        if call.type in _WITH_BATCH_NORM:
            return bool(call.arguments["batch_stat"])
        return call.type not in _FOR_TRAINING and call.type not in _ON_WEIGHTS

    return lower(program, is_kept)


PASSES: list[Callable[[Program], Program]] = [
    decompose_for_inference,
    drop_identities,
    cancel_transposes,
    merge_reshapes,
    fold_constants,
    fold_into_earlier_layers,
    fold_into_later_layers,
]


def optimize(program: Program) -> Program:
    """A program with the same inputs and outputs and fewer calls, which is no longer meant for training."""
    for simplify in PASSES:
        program = simplify(program)
    return program
