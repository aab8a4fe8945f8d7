"""What an optimizer from MXNet has beyond nnabla's message, as a model's metadata keeps it."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Any

from netfmt.errors import FormatError
from netfmt.model.model import Model
from netfmt.schema import messages as pb

CLIPS = ("clip_gradient", "clip_weights")


@dataclass
class Note:
    """Marks an optimizer as MXNet's own, in the model's metadata.

    `scheduler` and its `progress` hold only while the Solver message has the checksum `stands_for`, so an edit wins.
    """

    rescale_grad: float = 1.0
    clips: dict[str, float] = field(default_factory=dict)
    wd_mult: dict[str, float] = field(default_factory=dict)
    scheduler: str = ""
    progress: dict[str, Any] = field(default_factory=dict)
    stands_for: int = 0

    @staticmethod
    def key(optimizer_name: str) -> str:
        return f"mxnet.optimizer.{optimizer_name}"

    @classmethod
    def of(cls, model: Model, optimizer_name: str) -> "Note | None":
        key = cls.key(optimizer_name)
        if key not in model.metadata:
            return None
        try:
            note = cls(**json.loads(model.metadata[key]))
            note.clips = {name: float(note.clips[name]) for name in CLIPS if name in note.clips}
            note.wd_mult = {name: float(multiplier) for name, multiplier in dict(note.wd_mult).items()}
        except (ValueError, TypeError):
            raise FormatError(f'the metadata "{key}" is damaged. Remove it') from None
        return note


def solver_checksum(solver: "pb.Solver") -> int:
    return zlib.crc32(solver.SerializeToString(deterministic=True))
