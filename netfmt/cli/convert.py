"""Convert a model or a folder of models, and check the result.

The last name is the target, and its ending gives the format: .nnp .nntxt
.prototxt .protobuf .h5 .onnx -symbol.json .params .nd .py (PyTorch) .nnb
.nnb.h .safetensors .npz. The exit status is 1 if the result differs from the
source, and then nothing is written.
"""

import argparse
from typing import TYPE_CHECKING

from netfmt.cli import board, flags, folder, inputs, terminal
from netfmt.errors import MismatchError, UsageError, listed
from netfmt.io.locations import located
from netfmt.model.text import counted

if TYPE_CHECKING:
    from netfmt.conversion import Conversion

EXAMPLES = """
netfmt convert model.nnp model.onnx
netfmt convert net-symbol.json net.onnx --input-shape data=-1,3,224,224
netfmt convert net.nntxt w.safetensors out.nnp --strip-prefix module.
netfmt convert models/ exported/ --to onnx
"""

# Flags that `convert` takes under the same name.
_PASSED_ON = (
    *("executor", "network", "batch_size", "inputs", "outputs", "init", "opset"),
    *("rename", "strip_prefix", "dtype", "deploy", "metadata", "check", "reference", "dry_run"),
    *("optimize", "tolerance", "api_level", "quantize", "keep_float", "nnb_settings", "freeze"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_reading(parser)
    parser.add_argument("target", metavar="TARGET", help="the file or folder to write")
    flags.add_json(parser)
    parser.add_argument("--dry-run", action="store_true", help="write nothing; list unsupported nodes and new names")
    add = parser.add_argument_group("what to convert").add_argument
    flags.add_selection(add)
    add(
        "--inputs",
        type=flags.names,
        action="extend",
        default=[],
        metavar="A,B",
        help="start the network at these values or layers",
    )
    add("--batch-size", type=flags.count, metavar="N", help="fix the batch size, or set a .nnp's default")
    add("--opset", type=flags.count, metavar="N", help="the ONNX opset to write")
    add = parser.add_argument_group("changes").add_argument
    add("--rename", action=flags.Pairs, metavar="OLD=NEW", help="replace text in weights' names (repeatable)")
    add("--strip-prefix", default="", metavar="TEXT", help="remove text from the start of weights' names")
    add("--dtype", choices=("float16", "float32"), help="cast the floating-point weights")
    add("--deploy", action="store_true", help="drop training networks, set-up and solver state")
    add("--metadata", action=flags.Pairs, metavar="KEY=VALUE", help="attach a string (repeatable)")
    add("--freeze", action="append", default=[], metavar="GLOB", help="stop these weights from being trained")
    add("--optimize", action="store_true", help="fold constants and BatchNorm, and drop layers that do nothing")
    add = parser.add_argument_group("for .nnb").add_argument
    add("--api-level", type=flags.count, metavar="N", help="the highest API level that the board's runtime has")
    add("--quantize", choices=("fixed16", "fixed8"), help="compute in fixed point")
    add("--calibration", action="append", default=[], metavar="NAME=FILE", help="arrays, images or a .csv dataset")
    add("--keep-float", type=flags.names, action="extend", default=[], metavar="A,B", help="layers to leave in float")
    add("--nnb-settings", metavar="FILE.yaml", help="the settings file of nnabla's converter")
    add = parser.add_argument_group("the check").add_argument
    flags.add_inputs(add)
    inputs.add_image_flags(add)
    add(
        "--reference",
        action="append",
        default=[],
        metavar="PYTHON",
        help="an interpreter with nnabla, MXNet or PyTorch, or auto to build one with uv (repeatable)",
    )
    add("--tolerance", type=float, metavar="X", help="the error to allow, as a share of the values (default: 1e-3)")
    add("--no-check", dest="check", action="store_false", help="skip the check")
    folder.configure(parser)


def execute(arguments: argparse.Namespace) -> int:
    from netfmt.formats.registry import SUFFIXES

    options = {name: getattr(arguments, name) for name in _PASSED_ON} | flags.reading(arguments)
    # With a file as its target, a folder is one model.
    names_file = located(arguments.target).name.lower().endswith(tuple(SUFFIXES))
    is_fleet = len(arguments.files) == 1 and (arguments.to or not names_file) and located(arguments.files[0]).is_dir()
    model_files = None if is_fleet else arguments.files
    options["sample"] = inputs.read(arguments.arrays, arguments, model_files)
    options["calibration"] = board.read_calibration(arguments, model_files)
    if is_fleet:
        return folder.execute(arguments, options)
    folder.refuse_flags(arguments)
    from netfmt.conversion import convert

    try:
        with terminal.progress("Converting") as report:
            conversion = convert(arguments.files, arguments.target, progress=report, **options)
    except MismatchError as error:
        terminal.complain("error", error)
        return folder.MISMATCH
    if arguments.json:
        terminal.print_json({**vars(conversion), "unsupported": [node._asdict() for node in conversion.unsupported]})
    else:
        _show(conversion, arguments)
    if conversion.unsupported:
        nodes = counted(len(conversion.unsupported), "node")
        raise UsageError(f"{nodes} cannot be converted. --outputs and --inputs convert a part of the network")
    return 0


def _show(conversion: "Conversion", arguments: argparse.Namespace) -> None:
    if arguments.dry_run:
        terminal.table(["old name", "new name"], conversion.renamed.items())
        groups: dict[tuple[str, str], list[str]] = {}
        for node in conversion.unsupported:
            groups.setdefault((node.type, node.reason), []).append(node.name)
        for (kind, reason), nodes in groups.items():
            terminal.say(f"{reason}. At {listed(nodes, 3)}", "bold", label=f"{len(nodes)} x {kind}: ")
        if not groups:
            terminal.say("Everything is supported. Nothing was written.")
        return
    renamed = f", with {counted(len(conversion.renamed), 'weight')} renamed" if conversion.renamed else ""
    terminal.say(f"wrote {' and '.join(map(str, conversion.files))}{renamed}")
    # One line however long, so that a log can be searched for it.
    terminal.write(terminal.escaped(conversion.check.summary if conversion.check else "not checked") + "\n")
    if conversion.image_scale == "1/255":
        terminal.say("Divide images by 255 before you feed them, as Console and nnabla_cli do for this model")
    elif conversion.image_scale:
        terminal.say("Feed images from 0 to 255, as Console and nnabla_cli do for this model")
    if conversion.board:
        board.show(conversion.board)
