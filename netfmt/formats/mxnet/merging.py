"""Joins a pretrained checkpoint and separately saved arrays into one checkpoint."""

from collections.abc import Iterable

from netfmt.errors import FormatError, UsageError, listed, unknown_name, warn
from netfmt.formats.mxnet.arrays import by_plain_name, read_arrays
from netfmt.formats.mxnet.checkpoint import SYMBOL_SUFFIX, checkpoint_of, write_checkpoint
from netfmt.formats.mxnet.keys import join_gates
from netfmt.formats.mxnet.symbol import read_document, symbol_of
from netfmt.io.files import PathLike, Source
from netfmt.io.locations import Location, as_location
from netfmt.model.tensors import Tensors


def merge_checkpoint(
    destination: PathLike,
    symbol: PathLike | None = None,
    *,
    pretrained: PathLike | None = None,
    args: PathLike | None = None,
    auxs: PathLike | None = None,
    inputs: Iterable[str] = ("data",),
    epoch: int = 0,
    durable: bool = True,
) -> list[Location]:
    """Write one MXNet checkpoint from several array files, converting nothing. Returns the files written.

    It holds the pretrained arrays that the graph uses, overridden by `args` and `auxs`, and never an input.

    Args:
        destination: a name that ends in -symbol.json. The .params file goes beside it.
        symbol: the graph. By default, the symbol file beside `pretrained`.
        pretrained: a file such as prefix-0010.params.
        args: a file such as name_args.nd.
        auxs: a file such as name_auxs.nd.
        inputs: the names of the graph's inputs.
        epoch: the number in the name of the new .params file.
        durable: flush to the disk before returning.
    """
    location = as_location("the checkpoint to write", destination)
    if not location.name.lower().endswith(SYMBOL_SUFFIX):
        raise UsageError(f"{location}: the name of a checkpoint ends in {SYMBOL_SUFFIX}")
    if not (pretrained or args or auxs):
        raise UsageError("there is nothing to merge. Give a pretrained .params file, the .nd files, or both")
    first = [Source.open(path) for path in (symbol, pretrained) if path][:1]
    source = checkpoint_of(first, None, find_arrays=False, find_symbol=True).symbol if first else None
    if source is None:
        where = f"{first[0].name}: is no symbol file, and has none beside it" if first else "there is no graph"
        raise UsageError(f"{where}. Name the symbol file with --symbol or symbol=")
    graph = symbol_of(read_document(source), source.name)
    inputs = [inputs] if isinstance(inputs, str) else list(inputs)
    if unknown := [name for name in inputs if name not in graph.variables]:
        if unknown == inputs:
            raise unknown_name("input", inputs[0], [name for name in graph.variables if name not in graph.weights])
        warn(f"{source.name}: has no input {listed(unknown)}")

    base, states = _arrays(pretrained), _arrays(auxs)
    join_gates(graph, base)
    arrays = {name: tensor for name, tensor in base.lazy_items() if name in graph.variables}
    arrays.update(_arrays(args).lazy_items() + states.lazy_items())
    aux = {*base.frozen, *states, *graph.statistics}
    tensors = Tensors({("aux:" if n in aux else "arg:") + n: x for n, x in arrays.items() if n not in inputs})
    if missing := sorted(graph.weights.difference(arrays, inputs)):
        warn(f"no file has values for {listed(missing)}")
    return write_checkpoint(location, source.read(), tensors, epoch, durable=durable)


def _arrays(path: PathLike | None) -> Tensors:
    """By plain name, with the auxiliary states frozen."""
    stored = read_arrays([Source.open(path)] if path else []).parameters
    if stored and all(key.isdigit() for key in stored):
        raise FormatError(f"{path}: is a list of arrays with no names, so they cannot be matched")
    return by_plain_name(stored)
