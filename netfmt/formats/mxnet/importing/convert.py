"""From a symbol and its arrays to a Program."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from netfmt.errors import (
    GraphError,
    ShapeError,
    UnsupportedError,
    UsageError,
    collecting_warnings,
    listed,
    warn,
)
from netfmt.formats.mxnet.importing.boundary import Boundary
from netfmt.formats.mxnet.importing.dtypes import is_integer
from netfmt.formats.mxnet.importing.layouts import Layout, with_weights
from netfmt.formats.mxnet.importing.walk import Walk
from netfmt.formats.mxnet.importing.weights import implied_by_weights
from netfmt.formats.mxnet.keys import Matching, matched
from netfmt.formats.mxnet.symbol import Ref, Symbol
from netfmt.formats.options import ReadOptions
from netfmt.graph.dims import BATCH
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.message.float32 import with_typed_ends
from netfmt.model.tensors import Tensors

_OTHER_FLOATS = {"float16", "bfloat16", "float64"}
_MOST_NAMED = 12


class Imported(NamedTuple):
    """`layouts` has the MXNet name and the change of layout of each parameter that is one of MXNet's."""

    program: Program
    layouts: Mapping[Variable, Layout]


def import_symbol(symbol: Symbol, arrays: Tensors, options: ReadOptions) -> Imported:
    """The keys of `arrays` may have roles. Its `frozen` names become parameters that need no gradient."""
    matching = matched(symbol, arrays)
    boundary = Boundary(symbol, matching.tensors, options)
    dtypes = boundary.dtypes()
    if options.inputs:
        dtypes |= _complete_cut(boundary, options)
    walk, pinning = _walked(boundary, dtypes, options.training)
    _raise_faults(boundary, matching, walk)
    if pinning:
        warn(f"the batch is fixed at 1: {pinning}")
    _warn_of_changes(boundary, matching, walk)
    unique = UniqueNames()
    outputs = {unique.claim(symbol.name_of(ref)): ref for ref in boundary.outputs}
    inputs = {name: ref for ref, name in boundary.inputs.items()}
    ends = {name: walk.dtypes.get(ref, "float32") for name, ref in (inputs | outputs).items()}
    program = Program(
        {name: walk.values[ref] for name, ref in inputs.items()},
        {name: walk.values[ref] for name, ref in outputs.items()},
    )
    tensors = matching.tensors
    weights = {walk.values[ref]: tensors.lazy(name) for ref, name in boundary.weights.items() if name in tensors}
    program, layouts = with_weights(program, weights)
    return Imported(with_typed_ends(program, {name: d for name, d in ends.items() if is_integer(d)}), layouts)


def infer_types(boundary: Boundary) -> Walk:
    """A walk for its shapes and dtypes alone, so with no word of what a conversion would change."""
    with collecting_warnings():
        return _walked(boundary, boundary.dtypes(), training=False)[0]


def _walked(boundary: Boundary, dtypes: Mapping[Ref, str], training: bool) -> tuple[Walk, str]:
    """A walk at the first batch size that fits the graph. If a variable one did not, the text says why."""
    first, last = boundary.batch_sizes[0], boundary.batch_sizes[-1]
    walk = Walk(boundary.symbol, boundary.order, boundary.values(first), dtypes, training)
    has_batch = any(BATCH in shape for shape in boundary.shapes.values())
    if has_batch and walk.faults and isinstance(walk.faults[0], ShapeError):
        pinning = str(walk.faults[0]) if first is None else ""
        return Walk(boundary.symbol, boundary.order, boundary.values(last), dtypes, training), pinning
    return walk, ""


def _complete_cut(boundary: Boundary, options: ReadOptions) -> dict[Ref, str]:
    """Give the values at which the graph is cut the shapes that they have in the whole one. Returns their dtypes."""
    front = dataclasses.replace(options, inputs=(), outputs=options.inputs)
    whole = Boundary(boundary.symbol, boundary.tensors, front)
    walk = infer_types(whole)
    known = [ref for ref in whole.outputs if ref in walk.values]
    boundary.shapes = {ref: walk.values[ref].shape for ref in known} | boundary.shapes
    return {ref: walk.dtypes[ref] for ref in known if ref in walk.dtypes}


def _warn_of_changes(boundary: Boundary, matching: Matching, walk: Walk) -> None:
    if not boundary.inputs and (
        stored := [name for name in boundary.weights.values() if name not in boundary.symbol.weights]
    ):
        warn(f"the network has no inputs, as the arrays hold values for {listed(stored)}. A shape makes one an input")
    if matching.renamed:
        warn(matching.renamed)
    if matching.unused:
        warn(f"the graph does not use {len(matching.unused):,} of the arrays: {listed(matching.unused)}")
    if floats := sorted(_OTHER_FLOATS.intersection(walk.dtypes.values())):
        warn(f"what MXNet computes in {' and '.join(floats)} is computed in float32")


def _raise_faults(boundary: Boundary, matching: Matching, walk: Walk) -> None:
    """The one that the user has to deal with first."""
    if walk.refused:
        raise UnsupportedError.listing("convert from MXNet", walk.refused)
    if missing := boundary.missing:
        raise GraphError(matching.report(missing))
    if shapeless := {name: ref for ref, name in boundary.inputs.items() if ref not in boundary.shapes}:
        raise UsageError(_request_for_shapes(boundary, shapeless))
    if walk.faults:
        raise walk.faults[0]


def _request_for_shapes(boundary: Boundary, inputs: Mapping[str, Ref]) -> str:
    names = list(inputs)[:_MOST_NAMED]
    tensors = dict(boundary.tensors.lazy_items())
    hints = {name: implied_by_weights(boundary.symbol, inputs[name], tensors) for name in names}
    sentences = [
        f"the symbol does not store the shape of input {listed(inputs, _MOST_NAMED)}",
        *(f'For "{name}", {hint}' for name, hint in hints.items() if hint),
        f"Give --input-shape {names[0]}=SIZE,SIZE,... or input_shapes, with -1 for a variable batch",
    ]
    # A margin loss, as in face recognition, reads its labels with ordinary operators.
    if labels := [name for name in inputs if "label" in name]:
        sentences.append(f"If only training needs {listed(labels)}, end the network earlier with --outputs")
    return ". ".join(sentences)
