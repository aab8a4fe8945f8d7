"""Reads the samples for quantizing, and prints what a board needs for an .nnb file."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from netfmt.cli import inputs, terminal
from netfmt.errors import NetfmtError, ShapeError, UsageError, naming, warn
from netfmt.model.text import counted, shape_text

if TYPE_CHECKING:
    from netfmt.conversion.board_report import BoardReport, Quantization
    from netfmt.data.datasets import Dataset
    from netfmt.data.inputs import Intake
    from netfmt.model.tensors import Array

# A training set may not fit in memory, and more rows choose no better fraction bits.
_MOST_ROWS = 1000


def read_calibration(arguments: argparse.Namespace, files: Sequence[str] | None) -> "dict[str, Array]":
    """What `run` takes with -i or --dataset, for the model in `files`, or with None for every model of a folder."""
    from netfmt.data.datasets import CsvDataset
    from netfmt.data.inputs import holds_images, name_and_file

    given = {text: name_and_file(text) for text in arguments.calibration}
    tables = {text: named for text, named in given.items() if named[1].suffix.lower() == ".csv"}
    has_images = any(holds_images(file) for _, file in given.values())
    arrays = inputs.read([text for text in given if text not in tables], arguments, files)
    if not (tables or has_images):
        return arrays
    if files is None:
        raise UsageError("how a dataset is read depends on the model, so a folder of models takes .npy and .npz alone")
    intake = inputs.intake(arguments, files)
    arrays = {intake.input_for(name): samples for name, samples in arrays.items()}
    for name, file in tables.values():
        dataset = CsvDataset(file, arguments.encoding)
        names = [intake.input_for(name)] if name else [each for each in intake.shapes if each not in arrays]
        if not names or names[0] in arrays:
            raise UsageError(f"{file}: is for an input that already has its samples")
        arrays |= _samples_in(dataset, names, intake)
        has_images = has_images or dataset.has_image(next(dataset.rows()))
    if has_images and not intake.normalize and arguments.normalize is None:
        warn("the images calibrate as they are, from 0 to 255. If the board feeds them from 0 to 1, give --normalize")
    return arrays


def _samples_in(dataset: "Dataset", names: Sequence[str], intake: "Intake") -> "dict[str, Array]":
    """Evenly spaced rows, since they are often sorted by class."""
    import numpy as np

    columns = {name: dataset.require_column(name, intake) for name in names}
    if not (count := sum(1 for _ in dataset.rows())):
        raise UsageError(f"{dataset.name}: has a header but no rows")
    wanted = set(np.linspace(0, count - 1, min(count, _MOST_ROWS)).round().astype(int).tolist())
    samples: dict[str, list[Array]] = {name: [] for name in names}
    for row in (row for at, row in enumerate(dataset.rows()) if at in wanted):
        for name, found in samples.items():
            with naming(row.where, NetfmtError):
                found.append(dataset.sample(row, columns[name], name, intake))
                if found[-1].shape != found[0].shape:
                    raise ShapeError(
                        f'"{columns[name]}" has shape {found[-1].shape}, but {found[0].shape} in the first'
                    )
    return {name: np.stack(found) for name, found in samples.items()}


def show(report: "BoardReport") -> None:
    place = ". It holds working values too, so it must lie in RAM" if report.writes_to_file else ""
    _line(
        "file",
        f"{report.file_bytes:,} bytes, API level {report.api_level}, {counted(report.functions, 'function')}{place}",
    )
    sizes = " + ".join(f"{size:,}" for size in report.buffers)
    _line("buffers", f"{sum(report.buffers):,} bytes in {len(report.buffers)}: {sizes}")
    _line(
        "RAM",
        f"{report.total_bytes:,} bytes, {report.total_bytes / report.ram_bytes:.0%} of Spresense's "
        f"{report.ram_bytes:,}, and up to {report.bookkeeping_bytes:,} more for the runtime",
    )
    for side, ports in ("input", report.inputs), ("output", report.outputs):
        for position, port in enumerate(ports):
            _line(f"{side} {position}", f"{port.name} {shape_text(port.shape)} {port.dtype}")
    if report.quantization:
        _show_quantization(report.quantization)


def _show_quantization(found: "Quantization") -> None:
    others = counted(found.test_samples, "other")
    _line("samples", f"calibrated on {found.calibration_samples:,}, and compared with float on {others}")
    _line(
        "error",
        f"{_percent(found.relative_error)} relative, and at most {found.largest_error:.2g} "
        f"in values up to {found.largest_value:.2g}",
    )
    if found.agreement is not None:
        _line("top class", f"agrees on {found.agreement:.1%}")
    if found.worst_layers:
        terminal.heading("Layers that lose most")
        rows = [(layer.name, _percent(layer.relative_error_if_kept)) for layer in found.worst_layers]
        terminal.table(["layer", ">error with --keep-float"], rows, cut=False)
        if found.worst_layers[0].relative_error_if_kept >= found.relative_error:
            terminal.say("The loss is spread over the layers: none of them lowers the error alone.")


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _line(label: str, text: str) -> None:
    terminal.say(text, "bold", label=f"{label:<10} ")
