"""From a symbol and its arrays to a Program."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from netfmt.errors import (
    GraphError,
    ShapeError,
    UnsupportedError,
    collecting_warnings,
    listed,
    option,
    rewording,
    warn,
)
from netfmt.formats.mxnet.importing.boundary import Boundary
from netfmt.formats.mxnet.importing.fitting import fitting_sizes
from netfmt.formats.mxnet.importing.input_shapes import complete_shapes
from netfmt.formats.mxnet.importing.parameters import Origin, with_weights
from netfmt.formats.mxnet.importing.walk import NO_RULE, TASK, Context, Walk
from netfmt.formats.mxnet.keys import Matching, matched
from netfmt.formats.mxnet.plugins import load_plugins, skeleton
from netfmt.formats.mxnet.symbol import Node, Symbol
from netfmt.formats.options import ReadOptions
from netfmt.graph.dims import BATCH, Sizes, symbols_in
from netfmt.graph.free_sizes import with_sizes_free
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Tensors


class Imported(NamedTuple):
    """`origins` has the MXNet name and the change of layout of each parameter that is one of MXNet's."""

    program: Program
    origins: Mapping[Variable, Origin]


def import_symbol(symbol: Symbol, arrays: Tensors, options: ReadOptions) -> Imported:
    """The keys of `arrays` may have roles. Its `frozen` names become parameters that need no gradient."""
    context = _context(options)
    matching = matched(symbol, arrays, options)
    boundary = Boundary(symbol, matching.tensors, options, drops_outputs=True)
    if options.inputs:
        _complete_cut(boundary, options, context)
    if boundary.missing or boundary.inputs.keys() - boundary.shapes.keys():
        _raise_refusals(_quiet_walk(boundary, context))
        if missing := boundary.missing:
            raise GraphError(matching.report(missing))
        complete_shapes(
            boundary, lambda sizes: _walk(boundary, sizes, dataclasses.replace(context, stops_at_fault=True))
        )
    told = _told_batch(boundary, context)

    def build(sizes: Sizes) -> Walk:
        walk = _walk(boundary, {**told, **sizes}, context)
        _raise_refusals(walk)
        if walk.faults:
            raise walk.faults[0]
        return walk

    shapes = {boundary.inputs[ref]: x.shape for ref, x in boundary.values(told).items() if ref in boundary.inputs}
    walk = with_sizes_free(build, shapes)
    _warn_of_changes(boundary, matching)
    _warn_of_needs(walk)
    _warn_of_stored_batch(boundary, options)
    unique = UniqueNames()
    program = Program(
        {name: walk.values[ref] for ref, name in boundary.inputs.items()},
        {unique.claim(symbol.name_of(ref)): walk.values[ref] for ref in boundary.outputs},
    )
    return Imported(*with_weights(program, boundary.stored(walk.values)))


def infer_types(boundary: Boundary, options: ReadOptions) -> Walk:
    """A walk for its shapes and dtypes alone, so with no word of what a conversion would change."""
    return _quiet_walk(boundary, _context(options))


def _context(options: ReadOptions) -> Context:
    return Context(options.training, plugins=load_plugins(options.format_options.get("plugin") or ()))


def _walk(boundary: Boundary, sizes: Sizes, context: Context) -> Walk:
    values = boundary.values(sizes)
    return Walk(
        boundary.symbol,
        boundary.order,
        boundary.outputs,
        values,
        dataclasses.replace(context, weights=boundary.stored(values), needs={}),
    )


def _quiet_walk(boundary: Boundary, context: Context) -> Walk:
    """With a free batch, or else at a batch of 1."""
    with collecting_warnings():
        told = _told_batch(boundary, context)
        walk = _walk(boundary, told, context)
        return _walk(boundary, {BATCH: 1}, context) if _has_batch(boundary) and not told and _misfits(walk) else walk


def _has_batch(boundary: Boundary) -> bool:
    return any(BATCH in symbols_in(shape) for shape in boundary.shapes.values())


def _misfits(walk: Walk) -> bool:
    return bool(walk.faults) and isinstance(walk.faults[0], ShapeError)


def _told_batch(boundary: Boundary, context: Context) -> Sizes:
    """The batch of the stored shapes, where the given ones fix it."""
    if not (boundary.batch_sizes and _has_batch(boundary)):
        return {}
    first, last = boundary.batch_sizes[0], boundary.batch_sizes[-1]
    with collecting_warnings():
        return {BATCH: last if first != last and _misfits(_walk(boundary, {BATCH: first}, context)) else first}


def _complete_cut(boundary: Boundary, options: ReadOptions, context: Context) -> None:
    """Give the values at which the graph is cut the shapes and dtypes that they have in the whole one."""
    front = dataclasses.replace(options, inputs=(), outputs=options.inputs)
    whole = Boundary(boundary.symbol, boundary.tensors, front)
    walk = _quiet_walk(whole, context)
    known = {ref: walk.values[ref] for ref in whole.outputs if ref in walk.values}
    boundary.shapes = {ref: x.shape for ref, x in known.items()} | boundary.shapes
    boundary.dtypes |= {ref: x.dtype for ref, x in known.items()}


def _raise_refusals(walk: Walk) -> None:
    """Operators that have no rule come with the outline of a plugin."""

    def with_skeleton(message: str) -> str:
        unknown = {(node.type, node.name) for node in walk.refusals.nodes if node.reason == NO_RULE}
        nodes = [node for node in _all_nodes(walk.symbol) if (node.op, node.name) in unknown]
        offer = f". To supply a rule, complete this file and pass it with {option('plugin')}:\n{skeleton(nodes)}"
        return message + offer if nodes else message

    with rewording(with_skeleton, UnsupportedError):
        walk.refusals.raise_any(TASK)


def _all_nodes(symbol: Symbol) -> Iterator[Node]:
    for node in symbol.nodes:
        yield node
        for subgraph in node.subgraphs:
            yield from _all_nodes(subgraph)


def _warn_of_needs(walk: Walk) -> None:
    if walk.needs:
        sizes = fitting_sizes({size: number for needs in walk.needs.values() for size, number in needs.items()})
        example = f", such as {sizes}" if sizes else ""
        warn(f"as in MXNet, the result runs only at sizes that fit {next(iter(walk.needs))}{example}")


def _warn_of_stored_batch(boundary: Boundary, options: ReadOptions) -> None:
    """A shape that a training script declared is seldom the one to deploy."""
    for ref, name in boundary.inputs.items():
        sizes = boundary.stated_sizes(ref)
        if not options.input_shapes and len(sizes) > 1 and None not in sizes and sizes[0] != 1:
            warn(
                f'input "{name}" has the shape {sizes} that the symbol stores. '
                f"{option('input_shapes')} gives another, with -1 for the batch and a name for a free size"
            )
            return


def _warn_of_changes(boundary: Boundary, matching: Matching) -> None:
    symbol = boundary.symbol
    if not boundary.inputs and (stored := [name for name in boundary.weights.values() if name not in symbol.weights]):
        warn(f"the network has no inputs, as the arrays hold values for {listed(stored)}. A shape makes one an input")
    if boundary.dropped:
        warn(
            f"the output {listed(map(symbol.name_of, boundary.dropped))} is dropped, as it needs the label "
            f"{listed(boundary.labels.values())}. To keep it, give the label's shape in {option('input_shapes')}"
        )
    if matching.renamed:
        warn(matching.renamed)
    if matching.unused:
        warn(f"the graph does not use {len(matching.unused):,} of the arrays: {listed(matching.unused)}")
