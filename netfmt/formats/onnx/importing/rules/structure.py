"""Operators that need no function: constants, shapes, sequences and optionals."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.node import Convert, Plan, imports
from netfmt.formats.onnx.importing.values import Constant, Value, constant_value, tensor_value, value_of_sizes
from netfmt.graph.dims import size_of
from netfmt.model.tensors import Array

Inputs = Sequence[Value]


@imports("Constant", limit="no strings")
def constant(
    *,
    inputs: Inputs,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> list[Value]:
    forms = {None: (value, sparse_value), "float32": (value_float, value_floats), "int64": (value_int, value_ints)}
    (array,) = (np.asarray(given, dtype) for dtype, pair in forms.items() for given in pair if given is not None)
    return [Constant(array)]


@imports("Identity", "OptionalGetElement")
def identity(*, inputs: Inputs) -> list[Value]:
    return [inputs[0]]


@imports("Shape")
def shape(*, inputs: Inputs, start: int = 0, end: int | None = None) -> list[Value]:
    return [value_of_sizes(tensor_value(inputs[0]).shape[start:end])]


@imports("Size")
def size(*, inputs: Inputs) -> list[Value]:
    return [value_of_sizes(size_of(tensor_value(inputs[0]).shape))]


@imports("CastLike", ignores="saturate round_mode", limit="as Cast")
def cast_like(*, inputs: Inputs, convert: Convert) -> list[Value]:
    return [convert("Cast", inputs[0], to=helper.np_dtype_to_tensor_dtype(tensor_value(inputs[1]).dtype))]


@imports("Optional", ignores="type")
def optional(*, inputs: Inputs) -> list[Value]:
    return [inputs[0] if inputs else None]


@imports("OptionalHasElement")
def optional_has_element(*, inputs: Inputs) -> list[Value]:
    return [Constant(np.array(bool(inputs)))]


_INSIDE_ONLY = "a sequence cannot be an input or an output of the model"
_AT_CONSTANT = "at a constant position"


@imports("SequenceConstruct", "SequenceEmpty", ignores="dtype", limit=_INSIDE_ONLY)
def sequence_construct(*, inputs: Inputs) -> list[Value]:
    return [list(inputs)]


@imports("SequenceLength")
def sequence_length(*, inputs: Inputs) -> list[Value]:
    return [value_of_sizes(len(_items(inputs)))]


@imports("SequenceAt", limit=_AT_CONSTANT)
def sequence_at(*, inputs: Inputs) -> list[Value]:
    return [_items(inputs)[_second(inputs, "the position")]]


@imports("SequenceInsert", limit=_AT_CONSTANT)
def sequence_insert(*, inputs: Inputs) -> list[Value]:
    items = _items(inputs)
    items.insert(constant_value(inputs[2], "the position") if inputs[2:] else len(items), inputs[1])
    return [items]


@imports("SequenceErase", limit=_AT_CONSTANT)
def sequence_erase(*, inputs: Inputs) -> list[Value]:
    items = _items(inputs)
    del items[_second(inputs, "the position") if inputs[1:] else -1]
    return [items]


@imports("SplitToSequence", limit="with constant sizes")
def split_to_sequence(*, inputs: Inputs, convert: Convert, plan: Plan, axis: int = 0, keepdims: int = 1) -> list[Value]:
    x = tensor_value(inputs[0])
    if not inputs[1:] and not keepdims:
        return [list(unstacked(convert, plan, x, axis))]
    split = _second(inputs, "split") if inputs[1:] else 1
    length = 0 if isinstance(split, list) else int(x.shape[axis])
    plan(len(split) if isinstance(split, list) else length // split)
    bounds = [0, *itertools.accumulate(split)] if isinstance(split, list) else [*range(0, length, split), length]
    cuts = [[value_of_sizes([value]) for value in (start, stop, axis)] for start, stop in itertools.pairwise(bounds)]
    return [[convert("Slice", x, *cut) for cut in cuts]]


@imports("ConcatFromSequence")
def concat_from_sequence(*, inputs: Inputs, convert: Convert, axis: int, new_axis: int = 0) -> list[Value]:
    return [stacked(convert, _items(inputs), axis) if new_axis else convert("Concat", *_items(inputs), axis=axis)]


def unstacked(convert: Convert, plan: Plan, x: Value, axis: int) -> list[Value]:
    length = int(tensor_value(x).shape[axis])
    plan(length)
    return [convert("Gather", x, value_of_sizes(index), axis=axis) for index in range(length)]


def stacked(convert: Convert, items: Sequence[Value], axis: int) -> Value:
    if not items:
        raise UnsupportedError("it stacks no tensors, so its result has no known shape")
    return convert("Concat", *(convert("Unsqueeze", x, value_of_sizes([axis])) for x in items), axis=axis)


def _items(inputs: Inputs) -> list[Value]:
    if not isinstance(inputs[0], list):
        raise TypeError("its first input is no sequence")
    return list(inputs[0])


def _second(inputs: Inputs, role: str) -> Any:
    return constant_value(inputs[1], role)
