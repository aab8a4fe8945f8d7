"""What -i reads for `run`, `diff` and `convert`: arrays, and images in the way that a model takes them."""

import argparse
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from netfmt.cli import flags

if TYPE_CHECKING:
    from netfmt.data.inputs import Intake
    from netfmt.model.tensors import Array


def add_image_flags(add: Callable[..., Any]) -> None:
    add("--resize", action="store_true", help="scale images to the model's size and channels")
    text = "divide images by 255 (default: where nnabla_cli would)"
    add("--normalize", action=argparse.BooleanOptionalAction, help=text)


def intake(arguments: argparse.Namespace, files: Sequence[str]) -> "Intake":
    from netfmt.formats.reading import Reading
    from netfmt.formats.validation import as_selection
    from netfmt.report.evaluation import intake_of

    reading = Reading.of(files, **(flags.reading(arguments) if "input_shapes" in arguments else {}))
    selection = as_selection(getattr(arguments, "executor", None), getattr(arguments, "network", None))
    return intake_of(reading, selection, resize=arguments.resize, normalize=arguments.normalize)


def read(specifications: Sequence[str], arguments: argparse.Namespace, files: Sequence[str]) -> "dict[str, Array]":
    """The arrays for the model in `files`. A folder of images is one batch."""
    from netfmt.data.inputs import read_inputs

    return read_inputs(specifications, lambda: intake(arguments, files))
