"""Convert a model or a folder of models, and check the result.

The last name is the target, and its ending gives the format: .nnp .nntxt
.prototxt .protobuf .h5 .onnx -symbol.json .params .nd .py (PyTorch) .nnb
.nnb.h .safetensors .npz. The exit status is 1 if the result differs from the
source, and then nothing is written.
"""

import argparse
from typing import TYPE_CHECKING, Any

from netfmt.cli import board, flags, terminal
from netfmt.cli.flags import read_inputs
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

MISMATCH = 1
FAILURE = 2
# Flags that `convert` takes under the same name.
_PASSED_ON = (
    *("executor", "network", "batch_size", "inputs", "outputs", "init", "opset"),
    *("rename", "strip_prefix", "dtype", "deploy", "metadata", "check", "reference", "dry_run"),
    *("optimize", "tolerance", "api_level", "quantize", "keep_float", "nnb_settings"),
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
    add("--optimize", action="store_true", help="fold constants and BatchNorm, and drop layers that do nothing")
    add = parser.add_argument_group("for .nnb").add_argument
    add("--api-level", type=flags.count, metavar="N", help="the highest API level that the board's runtime has")
    add("--quantize", choices=("fixed16", "fixed8"), help="compute in fixed point")
    add("--calibration", action="append", default=[], metavar="NAME=FILE.npy", help="samples for --quantize")
    add("--keep-float", type=flags.names, action="extend", default=[], metavar="A,B", help="layers to leave in float")
    add("--nnb-settings", metavar="FILE.yaml", help="the settings file of nnabla's converter")
    add = parser.add_argument_group("the check").add_argument
    flags.add_inputs(add)
    add(
        "--reference",
        action="append",
        default=[],
        metavar="PYTHON",
        help="an interpreter with nnabla, MXNet or PyTorch, or auto to build one with uv (repeatable)",
    )
    add("--tolerance", type=float, metavar="X", help="the error to allow, as a share of the values (default: 1e-3)")
    add("--no-check", dest="check", action="store_false", help="skip the check")
    add = parser.add_argument_group("folders").add_argument
    add("--to", metavar="FORMAT", help="onnx, nnp, mxnet, torch, nnb or any other ending")
    add("--jobs", type=flags.count, metavar="N", help="models to convert at once (default: one for each processor)")


def execute(arguments: argparse.Namespace) -> int:
    from netfmt.formats.registry import SUFFIXES

    options = {name: getattr(arguments, name) for name in _PASSED_ON} | flags.reading(arguments)
    options |= {"sample": read_inputs(arguments.arrays), "calibration": read_inputs(arguments.calibration)}
    # With a file as its target, a folder is one model.
    names_file = located(arguments.target).name.lower().endswith(tuple(SUFFIXES))
    if len(arguments.files) == 1 and (arguments.to or not names_file) and located(arguments.files[0]).is_dir():
        return _convert_folder(arguments, options)
    if arguments.jobs is not None:
        raise UsageError("--jobs is for a folder")
    if arguments.to:
        raise UsageError("--to is for a folder. A file's format is told by the end of its name")
    from netfmt.conversion import convert

    try:
        with terminal.progress("Converting") as report:
            conversion = convert(arguments.files, arguments.target, progress=report, **options)
    except MismatchError as error:
        terminal.complain("error", error)
        return MISMATCH
    if arguments.json:
        terminal.print_json({**vars(conversion), "unsupported": [node._asdict() for node in conversion.unsupported]})
    else:
        _show(conversion, arguments)
    if conversion.unsupported:
        raise UsageError(f"{_blocked(conversion)}. --outputs and --inputs convert a part of the network")
    return 0


def _blocked(conversion: "Conversion") -> str:
    return f"{counted(len(conversion.unsupported), 'node')} cannot be converted"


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
    if conversion.board:
        board.show(conversion.board)


def _convert_folder(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    from netfmt.conversion import convert_folder

    if not arguments.to:
        raise UsageError(f"{located(arguments.files[0])} is a folder, so name the format to write, as in --to onnx")
    with terminal.progress("Converting") as report:
        outcomes = convert_folder(
            arguments.files[0], arguments.target, arguments.to, jobs=arguments.jobs, progress=report, **options
        )
    for outcome in outcomes:
        if outcome.conversion and outcome.conversion.unsupported:
            kinds = listed(dict.fromkeys(node.type for node in outcome.conversion.unsupported))
            outcome.error = f"{outcome.source}: {_blocked(outcome.conversion)}: {kinds}"
    failed = [outcome for outcome in outcomes if outcome.error]
    if arguments.json:
        terminal.print_json(outcomes)
    else:
        for outcome in outcomes:
            for warning in outcome.warnings:
                terminal.complain("warning", f"{outcome.source}: {warning}")
            if outcome.error:
                named = str(outcome.source) in outcome.error
                terminal.say(outcome.error if named else f"{outcome.source}: {outcome.error}", "red", label="failed  ")
            else:
                check = outcome.conversion and outcome.conversion.check
                terminal.say(
                    f"{outcome.source}: {check.summary}" if check else outcome.source, "green", label="ok      "
                )
        verb = "can be converted" if arguments.dry_run else "converted"
        terminal.say(f"{len(outcomes) - len(failed)} of {counted(len(outcomes), 'model')} {verb}, {len(failed)} failed")
    return 0 if not failed else MISMATCH if all(outcome.mismatch for outcome in failed) else FAILURE
