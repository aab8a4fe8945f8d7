"""Compute a model's outputs with ONNX Runtime, on arrays, images or a dataset.

Images are divided by 255 where nnabla_cli would divide them. With a folder or
a dataset, -o FILE.csv gets the table that `nnabla_cli forward` writes.
"""

import argparse
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from netfmt.cli import flags, terminal
from netfmt.cli.inputs import add_image_flags
from netfmt.errors import NetfmtError, UsageError, naming
from netfmt.io.locations import Location, located
from netfmt.model.text import counted, shape_text

if TYPE_CHECKING:
    from netfmt.data.datasets import Dataset
    from netfmt.data.inputs import Intake
    from netfmt.model.tensors import Array
    from netfmt.runtime import LoadedModel

EXAMPLES = """
netfmt run model.nnp -i x=x.npy -o out.npz
netfmt run model.nnp -i x=photo.jpg --resize
netfmt run model.nnp --dataset test.csv -o result.csv
"""

_VALUES_SHOWN = 4
_CLASSES_SHOWN = 3
_ROWS_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_reading(parser)
    flags.add_inputs(parser.add_argument)
    add = parser.add_argument
    add_image_flags(add)
    add("--dataset", metavar="FILE.csv", help="a dataset file of Neural Network Console")
    add("-o", "--output", metavar="FILE", help="save the outputs: .npz or .safetensors by name, or .csv by row")
    flags.add_selection(add)
    add("--batch-size", type=flags.count, metavar="N", help="the batch size (default: that of the inputs)")
    flags.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    from netfmt.data import inputs
    from netfmt.data.datasets import CsvDataset, ImageFolders
    from netfmt.formats.reading import Reading
    from netfmt.formats.validation import as_selection
    from netfmt.report.evaluation import intake_of
    from netfmt.runtime import LoadedModel

    output = located(arguments.output) if arguments.output else None
    if output and output.suffix.lower() not in (".npz", ".safetensors", ".csv"):
        raise UsageError(f"{output}: outputs are saved by name or by row, so end it with .npz, .safetensors or .csv")
    reading = Reading.of(arguments.files, **flags.reading(arguments))
    selection = as_selection(
        arguments.executor, arguments.network, arguments.batch_size, outputs=arguments.outputs, init=arguments.init
    )
    given = {text: inputs.name_and_file(text) for text in arguments.arrays}
    images = {text: named for text, named in given.items() if inputs.holds_images(named[1])}
    arrays = inputs.read_inputs([text for text in arguments.arrays if text not in images], inputs.Intake)
    if not (images or arguments.dataset):
        _show_arrays(LoadedModel(reading, selection).run(arrays), output, arguments.json)
        return 0
    if images and arguments.dataset:
        raise UsageError("--dataset names its own images, so -i can only add arrays to it")
    intake = intake_of(reading, selection, resize=arguments.resize, normalize=arguments.normalize)
    dataset: Dataset
    if arguments.dataset:
        dataset = CsvDataset(located(arguments.dataset), arguments.encoding)
    else:
        dataset = ImageFolders({intake.input_for(name): file for name, file in images.values()})
    model = LoadedModel(reading, dataclasses.replace(selection, batch_size=None))  # it is that of the rows here
    _run_dataset(model, dataset, intake, arrays, output, arguments)
    return 0


def _show_arrays(outputs: "Mapping[str, Array]", output: Location | None, as_json: bool) -> None:
    if output and output.suffix.lower() == ".csv":
        _write_rows(outputs, output)
    elif output:
        _save(outputs, output)
    if as_json:
        described = {
            name: {"shape": y.shape, "dtype": y.dtype.name, "values": y.tolist()} for name, y in outputs.items()
        }
        terminal.print_json(described)
        return
    rows = [[name, shape_text(y.shape), y.dtype.name, _first_values(y)] for name, y in outputs.items()]
    terminal.table(["output", "shape", "dtype", "values"], rows)
    if output:
        terminal.say(f"wrote {output}")


def _save(outputs: "Mapping[str, Array]", output: Location) -> None:
    from netfmt.api import save
    from netfmt.model.model import Model

    save(output, Model(parameters=outputs))


def _write_rows(outputs: "Mapping[str, Array]", output: Location) -> None:
    from netfmt.data.datasets import writing_results

    if len({y.shape[:1] for y in outputs.values()}) > 1 or not all(y.ndim for y in outputs.values()):
        raise UsageError(f"{output}: the outputs share no first axis to make rows of. Save them as .npz")
    with writing_results(output, [], all(map(str.isascii, outputs))) as table:
        for values in zip(*outputs.values()):
            table.add([], dict(zip(outputs, values)))


def _run_dataset(
    model: "LoadedModel",
    dataset: "Dataset",
    intake: "Intake",
    constants: "Mapping[str, Array]",
    output: Location | None,
    arguments: argparse.Namespace,
) -> None:
    import numpy as np

    from netfmt.data.datasets import writing_results
    from netfmt.report.evaluation import Accuracy, run_rows

    total, has_images = 0, False
    is_ascii = "".join([*dataset.header, *intake.columns.values(), *arguments.outputs]).isascii()
    for row in dataset.rows():
        total, is_ascii = total + 1, is_ascii and "".join(row.cells).isascii()
        has_images = has_images or dataset.has_image(row)
    if not total:
        raise UsageError(f"{dataset.name}: has a header but no rows")
    accuracy, by_row = Accuracy.of(dataset, intake), output is not None and output.suffix.lower() == ".csv"
    classes = dataset.class_names(accuracy.labels) if accuracy else []
    shown: list[dict[str, Any]] = []
    kept: list[Mapping[str, Array]] = []
    with contextlib.ExitStack() as stack:
        table = stack.enter_context(writing_results(output, dataset.header, is_ascii)) if output and by_row else None
        progress = stack.enter_context(terminal.progress("Running"))
        for done, (row, outputs) in enumerate(run_rows(model, dataset, intake, constants, arguments.batch_size), 1):
            first = next(iter(outputs.values()))
            if table:
                with naming(row.where, NetfmtError):
                    table.add(row.cells, {intake.columns.get(name, name): y for name, y in outputs.items()})
            elif output:
                kept.append(outputs)
            if accuracy:
                accuracy.add(dataset, row, first)
            if done <= _ROWS_SHOWN:
                shown.append({"row": row.where.removeprefix(f"{dataset.name}: "), "result": _result(first, classes)})
            progress(done, total)
    if output and kept:
        if len({tuple(y.shape for y in outputs.values()) for outputs in kept}) > 1:
            raise UsageError(f"{output}: the outputs differ in shape from row to row, so they cannot be joined")
        _save({name: np.stack([outputs[name] for outputs in kept]) for name in kept[0]}, output)
    share = accuracy.right / accuracy.rows if accuracy and accuracy.applies and accuracy.rows else None
    if arguments.json:
        terminal.print_json({"rows": total, "accuracy": share, "normalized": intake.normalize, "first": shown})
        return
    more = [f"and {counted(total - len(shown), 'more row')}"] if total > len(shown) else []
    terminal.table(["input", "result"], [*(list(entry.values()) for entry in shown), *more])
    if has_images:
        divided = "divided by 255 (65,535 at 16 bits). --no-normalize leaves them as they are"
        scale = divided if intake.normalize else "fed as they are. --normalize divides them by 255"
        terminal.say(f"Images were {scale}", "dim")
    if accuracy and share is not None:
        terminal.say(f'accuracy {share:.2%}: {accuracy.right:,} of {accuracy.rows:,} rows match "{accuracy.labels}"')
    if output:
        terminal.say(f"wrote {output}")


def _first_values(y: "Array") -> str:
    shown = " ".join(f"{value:.4g}" for value in y.ravel()[:_VALUES_SHOWN].tolist())
    return f"{shown} ..." if y.size > _VALUES_SHOWN else shown


def _result(y: "Array", classes: Sequence[str]) -> str:
    """The top classes of a list of scores, or else the first values."""
    scores = y.squeeze()
    if scores.ndim != 1 or scores.dtype.kind != "f":
        return _first_values(y)
    names = classes if len(classes) == len(scores) else [f"class {at}" for at in range(len(scores))]
    return ", ".join(f"{names[at]}: {scores[at]:.3g}" for at in (-scores).argsort(kind="stable")[:_CLASSES_SHOWN])
