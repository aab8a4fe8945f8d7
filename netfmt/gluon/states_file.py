"""Reads the pickle that Trainer.save_states writes, without running anything that it names."""

import pickle
import struct
from typing import Any

from netfmt.errors import FormatError, NetfmtError, UsageError, naming
from netfmt.formats.mxnet.records import MAGIC, read_records
from netfmt.gluon.arrays import leaves
from netfmt.gluon.checks import require_trainer
from netfmt.gluon.state import LiveState, install
from netfmt.io.files import PathLike, Source
from netfmt.model.tensors import Array, array_of


def load_states(trainer: Any, path: PathLike) -> None:
    """Give a trainer the state and step counts in a .states file. Its own hyper-parameters stay.

    The file has positions and no names, so the trainer must have been given its parameters as the one that saved was.
    """
    require_trainer(trainer)
    source = Source.open(path)
    try:
        kind, states = _contents(source)
    except NetfmtError:
        raise
    except Exception as error:  # a damaged pickle fails in any way
        raise FormatError(f"{source.name}: is no file that Trainer.save_states wrote: {error}") from None
    if kind != type(trainer.optimizer).__name__:
        raise UsageError(f"{source.name}: holds the state of {kind}, not of {type(trainer.optimizer).__name__}")
    if not set(states) <= set(range(len(trainer._params))):
        raise UsageError(f"{source.name}: holds state for more parameters than the trainer's {len(trainer._params)}")
    with naming(source.name):
        install(trainer, states)


class _StandIn:
    """Takes the place of every class and function that a pickle names, and only keeps its state."""

    origin = ""
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        # A NumPy number among the hyper-parameters is the one thing that is made by a call with arguments.
        if any(argument is not None for argument in arguments) and not self.origin.startswith("numpy."):
            raise pickle.UnpicklingError(f"it would call {self.origin!r}")

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "bytearray":
            return lambda data=b"", _=None: data.encode("latin-1") if isinstance(data, str) else data
        return type(name, (_StandIn,), {"origin": f"{module}.{name}"})


def _contents(source: Source) -> tuple[str, dict[int, LiveState]]:
    contents = _Unpickler(source.stream(), encoding="latin-1").load()
    if not isinstance(contents, tuple):
        raise pickle.UnpicklingError("it has no optimizer, and so no step count")
    states, optimizer = contents
    counts = optimizer.state["_index_update_count"]
    return type(optimizer).__name__, {
        index: LiveState(int(counts[index]), [_array(x.state["handle"], source.name) for x in leaves(state)])
        for index, state in states.items()
    }


def _array(record: bytes, filename: str) -> Array:
    """A pickled NDArray is one record of an array file."""
    file = MAGIC + struct.pack("<QQ", 0, 1) + record + struct.pack("<Q", 0)
    return array_of(read_records(Source.of_bytes(file, filename), mmap=False)[0].tensor)
