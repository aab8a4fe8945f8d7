"""Reads binary messages, leaving the values of parameters in the file."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import IO

from google.protobuf.message import DecodeError

from netfmt import limits
from netfmt.errors import FormatError
from netfmt.formats.nnp import inline
from netfmt.io import raw
from netfmt.io.files import Source
from netfmt.model.tensors import Tensor, Tensors
from netfmt.schema import messages as pb
from netfmt.schema import wire
from netfmt.schema.history import parse_root

_OPTIMIZER_FIELD = 400


@contextlib.contextmanager
def decoding(label: str) -> Iterator[None]:
    try:
        yield
    except (DecodeError, ValueError) as error:
        raise FormatError(f"{label}: is damaged, or is not nnabla's protobuf: {error}") from error


def read_binary(source: Source, mmap: bool, verify: Callable[[], None] | None) -> "tuple[pb.NNablaProtoBuf, Tensors]":
    """The root message without its parameters, and the parameters. `verify` checks the whole of `source`."""
    stream, tensors, others = source.stream(), Tensors(), []
    with decoding(source.name):
        for count, field in enumerate(wire.fields_of(stream, source.size), 1):
            limits.check(f"{source.name}: the number of fields", count, limits.TENSORS)
            is_parameter = (field.number, field.kind) == (inline.PARAMETER_FIELD, wire.SIZED)
            source.require(field.value, field.end - field.value, "a parameter" if is_parameter else "the graph")
            if is_parameter:
                inline.add_parameter(tensors, *_parameter(source, stream, field, mmap, verify))
            else:
                others.append(field)
        if verify and (others or not tensors):
            verify()
        graph_size = sum(field.end - field.start for field in others if field.number != _OPTIMIZER_FIELD)
        limits.check(f"{source.name}: the size of the graph", graph_size, limits.GRAPH_BYTES)
        rest = b"".join(source.read(field.start, field.end - field.start) for field in others)
        return parse_root(rest, source.name), tensors


def read_optimizer(source: Source) -> "pb.Optimizer":
    with decoding(source.name):
        for field in wire.fields_of(source.stream(), source.size):
            source.require(field.value, field.end - field.value, "the solver state")
        return pb.Optimizer.FromString(source.read())


def _parameter(
    source: Source, stream: IO[bytes], whole: wire.Field, mmap: bool, verify: Callable[[], None] | None
) -> "tuple[pb.Parameter, Tensor]":
    fields = list(itertools.islice(wire.fields_of(stream, whole.end, whole.value), 8))
    data = [field for field in fields if field.number == inline.DATA_FIELD]
    if len(data) == 1 and data[0].kind == wire.SIZED and fields[-1].end == whole.end:
        (values,) = data
        before = source.read(whole.value, values.start - whole.value)
        parameter = pb.Parameter.FromString(before + source.read(values.end, whole.end - values.end))
        name, shape = parameter.variable_name, tuple(parameter.shape.dim)
        inline.require_fit(f'{source.name}: "{name}"', shape, values.end - values.value)
        return parameter, raw.lazy_tensor(source, name, values.value, shape, inline.FLOAT32, mmap, verify)
    # Values that are absent, or not packed into one run, are left to the library.
    if verify:
        verify()
    parameter = pb.Parameter.FromString(source.read(whole.value, whole.end - whole.value))
    return parameter, inline.values_of(parameter, f'{source.name}: "{parameter.variable_name}"')
