"""The files that make up one checkpoint: finding them, and writing them together."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from netfmt.errors import FormatError, UsageError, listed, option, warn
from netfmt.formats.mxnet.arrays import write_arrays
from netfmt.formats.mxnet.bundles import is_bundle, members_of
from netfmt.formats.mxnet.symbol import is_symbol, read_document
from netfmt.io.files import Source, replacing_all
from netfmt.io.locations import Location, names_in
from netfmt.model.model import Model
from netfmt.model.tensors import Tensors

SYMBOL_SUFFIX = "-symbol.json"

# The files of a GluonTS predictor.
_PREDICTOR_SYMBOL, _PREDICTOR_BLOCK = "prediction_net-symbol.json", "prediction_net-network.json"
_PREDICTOR_SETTINGS, _PREDICTOR_FORMATS = "parameters.json", "prediction_net-in_out_format.json"


@dataclass
class Checkpoint:
    """At most one symbol file, and array files of which the later win.

    SageMaker and Model Server also store `input_shapes`, and GluonTS the `input_names` that stand for Gluon's.
    """

    symbol: Source | None = None
    arrays: list[Source] = field(default_factory=list)
    input_shapes: dict[str, Sequence[int]] = field(default_factory=dict)
    input_names: dict[str, str] = field(default_factory=dict)
    states: Source | None = None

    def states_beside(self) -> Source | None:
        """The .states file that is named as the weights are, with or without the epoch."""
        weights = self.arrays[-1].location if self.arrays else None
        if weights is None:
            return None
        files = [weights.with_name(f"{stem}.states") for stem in (weights.stem, re.sub(r"-\d+$", "", weights.stem))]
        return next((Source.open(file) for file in files if file.is_file()), None)

    def document(self) -> Any:
        """The decoded symbol file, with its inputs under `input_names`."""
        assert self.symbol is not None
        document = read_document(self.symbol)
        nodes = document.get("nodes") if self.input_names and isinstance(document, dict) else None
        for node in nodes if isinstance(nodes, list) else ():
            match node:
                case {"op": "null", "name": str(name)} if name in self.input_names:
                    node["name"] = self.input_names[name]
        return document


def checkpoint_of(sources: Sequence[Source], epoch: int | None, *, find_arrays: bool, find_symbol: bool) -> Checkpoint:
    """Sort the given files. The flags say whether to look beside them for a half that is missing."""
    parts = [_unpacked(source, epoch) if is_bundle(source) else _single(source) for source in sources]
    symbols = [part.symbol for part in parts if part.symbol]
    if len(symbols) > 1:
        raise UsageError(f"{listed(symbol.name for symbol in symbols)} each hold a graph. Give one")
    checkpoint = Checkpoint(next(iter(symbols), None), [source for part in parts for source in part.arrays])
    checkpoint.input_shapes = {name: shape for part in parts for name, shape in part.input_shapes.items()}
    checkpoint.states = next((part.states for part in reversed(parts) if part.states), None)
    checkpoint.input_names = {own: name for part in parts for own, name in part.input_names.items()}
    if checkpoint.symbol and checkpoint.symbol.location and not checkpoint.arrays and find_arrays:
        path = checkpoint.symbol.location
        name = _params_for(path.name, names_in(path.parent), epoch, checkpoint.symbol.name)
        checkpoint.arrays = [Source.open(path.with_name(name))] if name else []
    elif epoch is not None and not any(map(is_bundle, sources)):
        raise UsageError(
            f"{sources[-1].name}: an epoch picks the .params file beside a symbol file that is given alone"
        )
    if checkpoint.states and not (checkpoint.symbol or checkpoint.arrays):
        raise UsageError(f"{checkpoint.states.name}: holds an optimizer's state alone. Give it after its checkpoint")
    if not checkpoint.symbol and find_symbol and (given := sources[0].location):
        beside = given.with_name(re.sub(r"-\d+$", "", given.stem) + SYMBOL_SUFFIX)
        checkpoint.symbol = Source.open(beside) if beside.is_file() else None
    return checkpoint


def is_states_file(source: Source) -> bool:
    """Only its name tells an optimizer's state from any other pickle."""
    return source.name.endswith(".states") and source.head(1) == b"\x80"


def symbol_in_folder(folder: Location) -> Location:
    """The symbol file of the one model in a folder, such as a GluonTS predictor's."""
    names = names_in(folder)
    symbols = sorted(name for name in names if name.endswith(SYMBOL_SUFFIX) and not name.startswith("._"))
    if not symbols and _PREDICTOR_BLOCK in names:
        raise _predictor_without_symbol(str(folder))
    if len(symbols) != 1:
        found = f"holds {listed(symbols)}" if symbols else "holds no MXNet symbol"
        raise UsageError(
            f"{folder}: is a folder, and {found}. Name one file, or convert all models in it with {option('to')}"
        )
    return folder / symbols[0]


def write_checkpoint(path: Location, symbol: bytes, tensors: Tensors, epoch: int, *, durable: bool) -> list[Location]:
    """Replace the symbol file at `path` and the epoch's .params file, once both are complete."""
    if epoch < 0:
        raise UsageError(f"the epoch must be 0 or more, not {epoch}")
    params = path.with_name(_params_name(path.name, epoch))
    with replacing_all([params, path], durable=durable) as (params_file, symbol_file):
        write_arrays(params_file, Model(parameters=tensors))
        symbol_file.write(symbol)
    warn_of_later_epoch(path, epoch)
    return [path, params]


def warn_of_later_epoch(path: Location, epoch: int) -> None:
    """Loading the symbol file at `path` would take that epoch's weights, and not those just written."""
    written = _params_name(path.name, epoch)
    if (newest := _params_for(path.name, names_in(path.parent), None, path.name)) and newest != written:
        warn(f"{newest} is of a later epoch than {written}. To load what was just written, give epoch {epoch}")


def _single(source: Source) -> Checkpoint:
    if is_states_file(source):
        return Checkpoint(states=source)
    if not is_symbol(source):
        return Checkpoint(arrays=[source])
    if source.location is None or source.location.name != _PREDICTOR_SYMBOL:
        return Checkpoint(source)
    beside = [source.location.with_name(name) for name in (_PREDICTOR_SETTINGS, _PREDICTOR_FORMATS)]
    return Checkpoint(source, input_names=_input_names(*(Source.open(f) if f.is_file() else None for f in beside)))


def _input_names(settings: Source | None, formats: Source | None) -> dict[str, str]:
    """A GluonTS predictor's name for each input. Gluon numbers only the arguments that were not None."""
    match settings and read_document(settings):
        case {"input_names": list(names)} if all(isinstance(name, str) for name in names):
            match formats and read_document(formats):
                case {"in_format": list(kinds)} if len(kinds) == len(names):
                    names = [name for name, kind in zip(names, kinds) if kind != -1]
            return {f"data{number}" if len(names) > 1 else "data": name for number, name in enumerate(names)}
    return {}


def _predictor_without_symbol(where: str) -> UsageError:
    return UsageError(
        f"{where}: this GluonTS predictor stores its network as a Python class, and has no symbol. With GluonTS, write "
        "one to an empty folder, and convert that: "
        "Predictor.deserialize(Path(old)).as_symbol_block_predictor(dataset=dataset).serialize(Path(new))"
    )


def _prefix(symbol_name: str) -> str:
    return re.sub(r"(-symbol)?\.json$", "", symbol_name, flags=re.IGNORECASE)


def _params_name(symbol_name: str, epoch: int) -> str:
    return f"{_prefix(symbol_name)}-{epoch:04d}.params"


def _params_for(symbol_name: str, names: Collection[str], epoch: int | None, where: str) -> str | None:
    """The array file of the epoch, or of the newest."""
    prefix = _prefix(symbol_name)
    pattern = re.compile(re.escape(prefix) + r"-([0-9]{1,18})\.params")
    by_epoch = {int(match[1]): name for name in sorted(names) if (match := pattern.fullmatch(name))}
    if epoch is not None and epoch not in by_epoch:
        found = f"Epochs: {', '.join(map(str, sorted(by_epoch)))}" if by_epoch else "There is no other epoch"
        raise UsageError(f"{where}: there is no {_params_name(symbol_name, epoch)} beside it. {found}")
    if by_epoch:
        return by_epoch[max(by_epoch) if epoch is None else epoch]
    return f"{prefix}.params" if f"{prefix}.params" in names else None


def _unpacked(bundle: Source, epoch: int | None) -> Checkpoint:
    members = members_of(bundle)
    symbols = [name for name, member in members.items() if name.endswith(".json") and is_symbol(member)]
    arrays = [name for name in members if not name.endswith(".json")]
    if symbols and (name := _params_for(symbols[0], arrays, epoch, members[symbols[0]].name)):
        arrays = [name]
    if not symbols and any(PurePosixPath(name).name == _PREDICTOR_BLOCK for name in members):
        raise _predictor_without_symbol(bundle.name)
    if not symbols and not arrays:
        raise FormatError(f"{bundle.name}: holds no MXNet symbol or .params file. Unpack it, and give the model inside")
    if several := next((names for names in (symbols, arrays) if len(names) > 1), None):
        raise UsageError(f"{bundle.name}: holds {listed(several)}. Unpack it, and give the files of one model")
    if not symbols:
        return Checkpoint(arrays=[members[arrays[0]]])
    path = PurePosixPath(symbols[0])

    def beside(name: str) -> Source | None:
        return members.get(str(path.with_name(name)))

    checkpoint = Checkpoint(members[symbols[0]], [members[name] for name in arrays])
    # SageMaker's own algorithms call it model-shapes.json, whatever the checkpoint's prefix is.
    if shapes := beside(f"{_prefix(path.name)}-shapes.json") or beside("model-shapes.json"):
        checkpoint.input_shapes = _shapes_in(shapes)
    elif signature := beside("signature.json"):
        checkpoint.input_shapes = _shapes_in_signature(signature)
    if path.name == _PREDICTOR_SYMBOL:
        checkpoint.input_names = _input_names(beside(_PREDICTOR_SETTINGS), beside(_PREDICTOR_FORMATS))
    return checkpoint


def _shapes_in_signature(source: Source) -> dict[str, Sequence[int]]:
    """Model Server's, in which 0 is a free size. It is for the user's own service code, so it may hold anything."""
    document, shapes = read_document(source), dict[str, Sequence[int]]()
    inputs = document.get("inputs") if isinstance(document, dict) else None
    for entry in inputs if isinstance(inputs, list) else ():
        match entry:
            case {"data_name": str(name), "data_shape": list(shape)} if all(type(size) is int for size in shape):
                shapes[name] = [size or -1 for size in shape]
    return shapes


def _shapes_in(source: Source) -> dict[str, Sequence[int]]:
    try:
        return {str(entry["name"]): [int(size) for size in entry["shape"]] for entry in read_document(source)}
    except (KeyError, TypeError, ValueError, OverflowError):
        raise FormatError(f'{source.name}: must be a list of objects, each with a "name" and a "shape"') from None
