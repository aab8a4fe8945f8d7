"""Prints what a board needs for an .nnb file."""

from typing import TYPE_CHECKING

from netfmt.cli import terminal
from netfmt.model.text import counted, shape_text

if TYPE_CHECKING:
    from netfmt.conversion.board_report import BoardReport, Quantization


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
    _line(
        "samples",
        f"calibrated on {found.calibration_samples:,}, and compared with float on {found.test_samples:,} others",
    )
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
