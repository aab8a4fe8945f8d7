"""Arguments that several commands share."""

import argparse
import re
from collections.abc import Callable
from typing import Any


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a model, or a graph and its weights")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")


def add_input_shapes(parser: argparse.ArgumentParser) -> None:
    """Gives `input_shapes`, a dict."""
    parser.add_argument(
        "--input-shape",
        dest="input_shapes",
        action=Pairs,
        type=_named_shape,
        metavar="NAME=1,3,224,224",
        help="the shape of an input, with -1 for a variable batch and a name for any other free size (repeatable)",
    )


def add_epoch(parser: argparse.ArgumentParser) -> None:
    text = "which .params file beside an MXNet symbol file to read (default: the newest)"
    parser.add_argument("--epoch", type=count, metavar="N", help=text)


def add_reading(parser: argparse.ArgumentParser) -> None:
    """The files of one model, and how to read them."""
    add_files(parser)
    add_input_shapes(parser)
    add_epoch(parser)
    add = parser.add_argument
    add("--plugin", action="append", metavar="FILE.py", help="your rules for MXNet's custom operators (repeatable)")
    add("--pair-by-order", action="store_true", help="pair an MXNet graph's weights with the arrays by their order")
    add("--encoding", metavar="NAME", help="the encoding of text that is not UTF-8, such as cp932 for Shift-JIS")


def add_selection(add: Callable[..., Any]) -> None:
    add("--executor", metavar="NAME", help="the executor to use (default: the first)")
    add("--network", metavar="NAME", help="the network to use")
    add(
        "--outputs",
        type=names,
        action="extend",
        default=[],
        metavar="A,B",
        help="end the network at these values or layers",
    )
    add("--init", action="store_true", help="draw missing weights from the file's initializers")


def add_inputs(add: Callable[..., Any]) -> None:
    """Gives `arrays`, for `inputs.read`."""
    text = "an input: a .npy, an image or a folder of images. Or an .npz of inputs by name (repeatable)"
    add("-i", "--input", dest="arrays", action="append", default=[], metavar="NAME=FILE", help=text)


def reading(arguments: argparse.Namespace) -> dict[str, Any]:
    """What `add_reading` gathered, as keywords for `load` and the reports."""
    given = {name: value for name in ("plugin", "pair_by_order", "encoding") if (value := getattr(arguments, name))}
    return {"input_shapes": arguments.input_shapes, "epoch": arguments.epoch, **given}


class Pairs(argparse.Action):
    """Gathers a repeated NAME=VALUE flag into a dict. Its `type` must return (name, value), as `pair` does."""

    def __init__(self, option_strings: list[str], dest: str, **options: Any) -> None:
        super().__init__(option_strings, dest, **{"type": pair, "default": {}, **options})

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        name, value = values
        gathered = getattr(namespace, self.dest)
        if name in gathered:
            raise argparse.ArgumentError(self, f'"{name}" is given twice')
        setattr(namespace, self.dest, {**gathered, name: value})


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f'expected NAME=VALUE, not "{text}"')
    return name, value


def names(text: str) -> list[str]:
    """Names between commas. A backslash keeps a comma inside its name."""
    found = [name.strip().replace("\\,", ",") for name in re.split(r"(?<!\\),", text) if name.strip()]
    if not found:
        raise argparse.ArgumentTypeError("expected one or more names")
    return found


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'expected a whole number, 0 or more, not "{text}"')
    return int(text)


def _named_shape(text: str) -> tuple[str, tuple[int | str, ...]]:
    """Takes a shape as Python prints it and as `inspect` does too: (1, 3), [1, 3], 1x3 and Bx3. A name is free."""
    name, _, shape = text.rpartition("=")
    sizes = shape.strip("()[], ")
    separator = "[,x]" if re.fullmatch(r"[-\dBx, ]*", sizes) else ","
    dims = [dim.strip(" '\"") for dim in re.split(separator, sizes)] if sizes else []
    if (
        not name
        or not shape
        or not all(re.fullmatch(r"-1|[1-9]\d*|([1-9]\d* *\* *)?[A-Za-z_]\w*", dim) for dim in dims)
    ):
        raise argparse.ArgumentTypeError(
            f'expected a name and sizes, such as data=1,3,224,224 or data=-1,3,height,16*columns, not "{text}"'
        )
    return name, tuple(-1 if dim == "B" else int(dim) if dim.lstrip("-").isdigit() else dim for dim in dims)
