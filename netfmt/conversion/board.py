"""Writes an .nnb file with the steps that need to run the network: calibrating, measuring and reading it back."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netfmt.conversion import calibration
from netfmt.conversion.board_report import BoardReport, LayerLoss, Quantization
from netfmt.conversion.source import SourceModel
from netfmt.errors import FormatError, GraphError, MismatchError, NetfmtError, collecting_warnings, option, warn
from netfmt.formats.nnb import c_header, faults, writing
from netfmt.formats.nnb.encodings import FLOAT
from netfmt.formats.nnb.file import Network, parse, serialize
from netfmt.formats.nnb.lowering import Lowered, lowered_for_board
from netfmt.formats.nnb.quantization import Encodings, choose_encodings
from netfmt.formats.nnb.reading import program_of
from netfmt.formats.nnb.settings import Settings
from netfmt.formats.nnb.spread import Spread
from netfmt.formats.options import WriteOptions
from netfmt.formats.registry import suffix_of
from netfmt.graph.build.layout import reshape
from netfmt.graph.program import Program, swap
from netfmt.graph.variable import Variable
from netfmt.io.files import Source
from netfmt.message.float32 import dtypes_at_ends, with_typed_ends
from netfmt.message.selection import Selection

# The layers that are tried in float, one at a time, and the most of them that are reported.
_SUSPECTS, _REPORTED = 8, 3
# Each trial builds the whole network again, so one with more functions than this has only the reported ones tried.
_SMALL_NETWORK = 100
_MOST_TRIAL_PASSES = 100
_LOW_AGREEMENT, _HIGH_RELATIVE_ERROR = 0.9, 0.2


def at_default_batch(read: Callable[[Selection], SourceModel], selection: Selection) -> SourceModel:
    """A board runs one sample at a time, so the batch that a network was saved with is set to 1 where it can be."""
    if selection.batch_size:
        return read(selection)
    with collecting_warnings() as warnings:
        origin = read(selection)
    program = origin.program
    assert program is not None
    batch = {x.shape[0] if x.shape else 1 for x in (*program.inputs.values(), *program.outputs.values())}
    if not (program.free_sizes or origin.reading.options.input_shapes):
        if program.batch_size > 1 and any(program.batch_size in x.shape for x in program.inputs.values()):
            try:
                with collecting_warnings() as rebatching:
                    origin = read(dataclasses.replace(selection, batch_size=1))
                warnings = rebatching
            except NetfmtError as error:
                warnings.append(f"the batch stays at {program.batch_size}: {error}")
        elif len(batch) == 1 and batch != {1} and all(x.ndim > 1 for x in program.inputs.values()):
            warnings.append(f"axis 0 is fixed at {batch.pop()}. If it is the batch, {option('batch_size')} 1 saves RAM")
    for message in warnings:
        warn(message)
    return origin


@dataclass(frozen=True)
class Written:
    """A file that is ready for the check.

    Attributes:
        files: the one that was written.
        report: what a board needs for it.
        label: what to call the result of `read_back`.
    """

    files: list[Path]
    report: BoardReport
    label: str
    _lowered: Lowered
    _unshared: Network | None

    def read_back(self) -> Program:
        """The file as a board would run it, with the source's inputs and outputs. Raises MismatchError for a trap.

        Rounding would hide a fault of a quantized file. So that must equal itself with no buffer shared, bit for bit,
        and it is the same layers in float that are then compared with the source.
        """
        network = _network_on_disk(self.files[0])
        for level, message in faults.running_faults(network):
            if level == "error":
                raise MismatchError(f"it would fail on a board: {message}")
        if self._unshared is not None:
            _require_same_results(network, self._unshared)
            in_float = writing.planned_network(self._lowered, Settings(), Encodings())
            network = parse(Source.of_bytes(serialize(in_float), self.files[0].name))
        return _with_ports_of(self._lowered.source, _program_of_written(network))


def write(path: Path, program: Program, options: WriteOptions) -> Written:
    settings, given = Settings.of(options.format_options, program), options.format_options.get("calibration")
    lowered = lowered_for_board(program, settings)
    samples, spreads = None, {}
    if given:
        executors = options.source.proto.executor if options.source else ()
        aliases = {entry.data_name: entry.variable_name for each in executors for entry in each.data_variable}
        samples = calibration.split_samples(lowered.program, given, aliases)
        spreads = calibration.spreads_of(lowered.program, samples.calibration)
    encodings = choose_encodings(lowered, settings, spreads)
    network = writing.planned_network(lowered, settings, encodings)
    files = writing.save(path, suffix_of(path.name), lowered, network, options)
    is_quantized = any(view.encoding != FLOAT for view in network.views)
    quantization = None
    if is_quantized and samples and samples.test:
        quantization = _measured(_network_on_disk(path), lowered, settings, spreads, encodings, samples)
    elif is_quantized:
        warn(f"what quantizing loses was not measured. That takes {option('calibration')} with two batches or more")
    elif settings.quantize:
        warn("nothing was quantized: only convolutions and Affines start a run of fixed-point functions")
    file_bytes, buffers = len(serialize(network)), [memory.size for memory in network.buffers]
    report = BoardReport(
        file_bytes=file_bytes,
        api_level=network.api_level,
        functions=len(network.functions),
        buffers=buffers,
        total_bytes=file_bytes + sum(buffers),
        ram_bytes=faults.RAM_BYTES,
        bookkeeping_bytes=faults.BOOKKEEPING_BYTES * len(network.functions),
        writes_to_file=network.writes_to_itself,
        inputs=list(options.interface.inputs.values()),
        outputs=list(options.interface.outputs.values()),
        quantization=quantization,
    )
    label = f"{path.name} ({'before quantizing' if is_quantized else 'read back through its buffers'})"
    unshared = writing.unplanned_network(lowered, settings, encodings) if is_quantized else None
    return Written(files, report, label, lowered, unshared)


def _network_on_disk(path: Path) -> Network:
    return parse(c_header.binary_form(Source.open(path)))


def _program_of_written(network: Network) -> Program:
    try:
        return program_of(network)
    except (FormatError, GraphError) as error:
        raise MismatchError(f"it does not read back: {error}") from error


def _with_ports_of(source: Program, program: Program) -> Program:
    for kind, ours, theirs in ("input", program.inputs, source.inputs), ("output", program.outputs, source.outputs):
        found, wanted = ([x.shape or (1,) for x in side.values()] for side in (ours, theirs))
        if found != wanted:
            raise MismatchError(f"its {kind}s have the shapes {found}, not {wanted}")
    inputs = {name: Variable(x.shape, name=name) for name, x in source.inputs.items()}
    pairs = zip(program.inputs.values(), inputs.values())
    results = swap(program, {old: reshape(new, old.shape) for old, new in pairs}).outputs.values()
    outputs = {name: reshape(y, wanted.shape) for (name, wanted), y in zip(source.outputs.items(), results)}
    return with_typed_ends(Program(inputs, outputs), dtypes_at_ends(source))


def _require_same_results(planned: Network, unshared: Network) -> None:
    generator = np.random.default_rng(0)
    feeds = [[generator.uniform(low, 1, view.shape).astype(np.float32) for view in planned.inputs] for low in (-1, 0)]
    expected, actual = (calibration.outputs_on(_program_of_written(each), feeds) for each in (unshared, planned))
    if not all(np.array_equal(want, got, equal_nan=True) for want, got in zip(expected, actual, strict=True)):
        raise MismatchError("read back through its buffers, it differs from the same functions with no buffer shared")


def _measured(
    network: Network,
    lowered: Lowered,
    settings: Settings,
    spreads: dict[Variable, Spread],
    encodings: Encodings,
    samples: calibration.Samples,
) -> Quantization:
    expected = calibration.outputs_on(lowered.program, samples.test)
    actual = calibration.outputs_on(_program_of_written(network), samples.test)
    error = calibration.relative_error(expected, actual)
    agreement = calibration.agreement(lowered.program, expected, actual)

    def error_if_kept(layer: str) -> float:
        changed = dataclasses.replace(settings, keep_float=(*settings.keep_float, layer))
        with collecting_warnings():
            trial = writing.unplanned_network(lowered, changed, choose_encodings(lowered, changed, spreads))
        results = calibration.outputs_on(program_of(trial), samples.test[:_MOST_TRIAL_PASSES])
        return calibration.relative_error([want[:_MOST_TRIAL_PASSES] for want in expected], results)

    count = _SUSPECTS if len(network.functions) <= _SMALL_NETWORK else _REPORTED
    suspects = sorted(encodings.noise, key=lambda layer: -encodings.noise[layer])[:count]
    losses = sorted((error_if_kept(layer), layer) for layer in suspects)[:_REPORTED]
    if error > _HIGH_RELATIVE_ERROR or (agreement is not None and agreement < _LOW_AGREEMENT):
        classes = "" if agreement is None else f", and the top class agrees on {agreement:.0%} of the samples"
        warn(f"quantizing changes the outputs by {error:.0%}{classes}. Try fixed16, or {option('keep_float')}")
    return Quantization(
        calibration_samples=len(samples.calibration) * samples.per_pass,
        test_samples=len(samples.test) * samples.per_pass,
        largest_error=max(float(calibration.errors_of(want, got).max()) for want, got in zip(expected, actual)),
        largest_value=max(float(np.abs(want[np.isfinite(want)]).max(initial=0)) for want in expected),
        relative_error=error,
        agreement=agreement,
        worst_layers=[LayerLoss(layer, left) for left, layer in losses],
    )
