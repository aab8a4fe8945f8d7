"""The weighted mean of several checkpoints of one model."""

import math
from collections.abc import Sequence

import numpy as np

from netfmt.api import load
from netfmt.errors import ShapeError, UsageError, listed, warn
from netfmt.formats.validation import as_number
from netfmt.model.model import Model
from netfmt.model.tensors import Array, Tensor, array_of
from netfmt.report.outlined_model import Reportable, name_of


def blend(sources: Sequence[Reportable], weights: Sequence[float] | None = None) -> Model:
    """A copy of the first model whose parameters are the mean of all the models', weighted if `weights` are given.

    The weights are divided by their sum. Integer tensors keep the first model's values, and solver state is left out.
    """
    if isinstance(sources, str) or not isinstance(sources, Sequence) or not sources:
        raise UsageError("blend takes a list of one or more models or files")
    given = [1] * len(sources) if weights is None else np.atleast_1d(weights).tolist()
    weights = [as_number("a weight", weight) for weight in given]
    if len(weights) != len(sources) or not all(map(math.isfinite, weights)) or not sum(weights):
        raise UsageError(f"blend needs {len(sources)} finite weights whose sum is not 0, not {weights}")
    models = [source if isinstance(source, Model) else load(source) for source in sources]
    for number, (source, model) in enumerate(zip(sources, models), 1):
        _require_alike(models[0], model, f"model {number}" if isinstance(source, Model) else name_of(source))
    blended = models[0].copy()
    if blended.solver_states:
        warn("solver state is left out of the blend, as it does not belong to the blended weights")
        blended.solver_states = {}
    shares = [weight / sum(weights) for weight in weights]
    kept = []
    for name, first in models[0].parameters.lazy_items():
        tensors = [model.parameters.lazy(name) for model in models]
        if first.dtype.kind not in "biuSUO":
            blended.parameters[name] = _mean(tensors, shares)
        elif any(not np.array_equal(array_of(first), array_of(tensor)) for tensor in tensors[1:]):
            kept.append(name)
    if kept:
        warn(f"{listed(kept)} differ but are not floating-point, so the blend has the first model's values")
    return blended


def _require_alike(first: Model, other: Model, label: str) -> None:
    if unshared := sorted(first.parameters.keys() ^ other.parameters.keys()):
        raise UsageError(f"{label}: only one of this and the first model has {listed(unshared)}")
    for name, tensor in other.parameters.lazy_items():
        if tensor.shape != (shape := first.parameters.lazy(name).shape):
            raise ShapeError(f'{label}: "{name}" has shape {tensor.shape}, but {shape} in the first model')


def _mean(tensors: Sequence[Tensor], shares: Sequence[float]) -> Array:
    total = np.zeros(tensors[0].shape, np.promote_types(tensors[0].dtype, np.float64))
    for tensor, share in zip(tensors, shares):
        if share:  # 0 times an infinity would be NaN
            total += array_of(tensor).astype(total.dtype) * share
    return total.astype(tensors[0].dtype)
