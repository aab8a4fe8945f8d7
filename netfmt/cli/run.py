"""Compute a model's outputs with ONNX Runtime."""

import argparse

from netfmt.cli import flags, terminal
from netfmt.cli.flags import read_inputs
from netfmt.errors import UsageError
from netfmt.model.text import shape_text

EXAMPLES = """
netfmt run model.nnp -i x=x.npy -o out.npz
"""

_VALUES_SHOWN = 4


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_reading(parser)
    flags.add_inputs(parser.add_argument)
    parser.add_argument("-o", "--output", metavar="FILE.npz", help="save the outputs, by name")
    flags.add_selection(parser.add_argument)
    parser.add_argument(
        "--batch-size", type=flags.count, metavar="N", help="the batch size (default: that of the inputs)"
    )
    flags.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    from netfmt.api import save
    from netfmt.formats.reading import Reading
    from netfmt.formats.validation import as_selection
    from netfmt.model.model import Model
    from netfmt.runtime import run_files

    if arguments.output and not arguments.output.lower().endswith((".npz", ".safetensors")):
        raise UsageError(f"{arguments.output}: outputs are saved by name, so end it with .npz or .safetensors")
    reading = Reading.of(arguments.files, **flags.reading(arguments))
    selection = as_selection(
        arguments.executor, arguments.network, arguments.batch_size, outputs=arguments.outputs, init=arguments.init
    )
    outputs = run_files(reading, read_inputs(arguments.arrays), selection)
    if arguments.output:
        save(arguments.output, Model(parameters=outputs))
    if arguments.json:
        described = {
            name: {"shape": y.shape, "dtype": y.dtype.name, "values": y.tolist()} for name, y in outputs.items()
        }
        terminal.print_json(described)
        return 0
    rows = []
    for name, y in outputs.items():
        shown = " ".join(f"{value:.4g}" for value in y.ravel()[:_VALUES_SHOWN].tolist())
        rows.append([name, shape_text(y.shape), y.dtype.name, shown + " ..." * (y.size > _VALUES_SHOWN)])
    terminal.table(["output", "shape", "dtype", "values"], rows)
    if arguments.output:
        terminal.say(f"wrote {arguments.output}")
    return 0
