"""The PyTorch spoke: it writes a module's source code and its weights. netfmt itself never imports torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from netfmt.errors import UsageError
from netfmt.formats.options import WriteOptions
from netfmt.io.files import Destination, replacing_all
from netfmt.io.locations import Location, reporting

if TYPE_CHECKING:
    from netfmt.graph.program import Program


def require_free_weights_name(target: Location) -> None:
    """The caller names only the code. A model.safetensors beside it may be the source, or another model's weights."""
    weights = target.with_name(_weights_name(target))
    with reporting(target):
        if weights.is_file() and not (target.is_file() and b"netfmt converted" in target.read_bytes()):
            raise UsageError(
                f"{weights}: exists, and the weights of {target.name} would replace it. "
                "Give the target another name, or remove that file"
            )


def _weights_name(code: Location) -> str:
    return code.name.rpartition(".")[0] + ".safetensors"


def write_program(destination: Destination, suffix: str, program: "Program", options: WriteOptions) -> list[Path]:
    """NAME.py and NAME.safetensors, both or neither."""
    from netfmt.formats.torch.assembly import assemble
    from netfmt.io.safetensors import write_safetensors

    if not isinstance(destination, Path):
        raise UsageError("PyTorch code comes with a second file, of weights, so it needs a path and not a file object")
    source, tensors = assemble(program, options)
    weights = destination.with_name(_weights_name(destination))
    with replacing_all([weights, destination], durable=options.durable) as (weights_file, source_file):
        write_safetensors(weights_file, tensors, program.metadata)
        source_file.write(source.encode())
    return [destination, weights]
