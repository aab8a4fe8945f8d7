"""What `convert` says of an .nnb file that it wrote."""

from dataclasses import dataclass, field

from netfmt.formats.options import Port


@dataclass(frozen=True)
class LayerLoss:
    """A layer, and the relative error that is left if `keep_float` names it."""

    name: str
    relative_error_if_kept: float


@dataclass(frozen=True)
class Quantization:
    """How the written file compares with the float network, on samples that it was not calibrated on.

    Attributes:
        calibration_samples: the number that chose the fraction bits.
        test_samples: the number that were held back for these figures.
        largest_error: over all outputs.
        largest_value: that of the float outputs, to compare `largest_error` with.
        relative_error: the root mean square of the errors over that of the values, for the worst output.
        agreement: the share of the top classes that are the same. None if no output looks like scores of classes.
        worst_layers: those that lose most, the worst first.
    """

    calibration_samples: int
    test_samples: int
    largest_error: float
    largest_value: float
    relative_error: float
    agreement: float | None
    worst_layers: list[LayerLoss] = field(default_factory=list)


@dataclass(frozen=True)
class BoardReport:
    """What a board needs for the file. Sizes are in bytes.

    Attributes:
        file_bytes: the size of the .nnb file, or of the array in a header.
        api_level: the lowest that a runtime must have.
        functions: their number.
        buffers: the size of each.
        total_bytes: the file and the buffers together.
        ram_bytes: Spresense's RAM.
        bookkeeping_bytes: the most that the runtime allocates beyond `total_bytes`.
        writes_to_file: whether some values are kept inside the loaded file, which then cannot lie in flash.
        inputs: in the file's order, under the source's names. The file has no names.
        outputs: likewise.
        quantization: None if the file is in float, or if no sample was left to measure it on.
    """

    file_bytes: int
    api_level: int
    functions: int
    buffers: list[int]
    total_bytes: int
    ram_bytes: int
    bookkeeping_bytes: int
    writes_to_file: bool
    inputs: list[Port]
    outputs: list[Port]
    quantization: Quantization | None = None
