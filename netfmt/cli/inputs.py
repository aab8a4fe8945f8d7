"""What -i reads for `run`, `diff` and `convert`: arrays, and images in the way that a model takes them."""

import argparse
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from netfmt.cli import flags
from netfmt.errors import UsageError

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


def read(
    specifications: Sequence[str], arguments: argparse.Namespace, files: Sequence[str] | None
) -> "dict[str, Array]":
    """The arrays for the model in `files`, or with None for every model of a folder. Many images are one batch."""
    from netfmt.data.inputs import read_inputs

    def intake_of_model() -> "Intake":
        if files is None:
            raise UsageError(
                "how an image is read depends on the model, so a folder of models takes .npy and .npz alone"
            )
        return intake(arguments, files)

    return read_inputs(specifications, intake_of_model)
