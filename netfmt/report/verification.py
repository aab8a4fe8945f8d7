"""Whether a model is sound: the data behind `netfmt verify`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from netfmt.errors import FormatError, NetfmtError, ShapeError, collecting_warnings, listed
from netfmt.formats.nnp.compatibility import incompatibilities
from netfmt.formats.reading import InputShapes, Plugins, Reading
from netfmt.formats.registry import NNP
from netfmt.io.zip_reader import Member, first_name, members_of
from netfmt.message.dropped_constants import restore_constants
from netfmt.model.model import Model
from netfmt.model.tensors import Array, Tensor, array_of
from netfmt.report.findings import Finding, about
from netfmt.report.model_checks import check_configs, check_networks
from netfmt.report.outlined_model import OutlinedModel, Progress, Reportable, name_of
from netfmt.report.storage_checks import check_storage
from netfmt.report.values import count_nonfinite, is_real

_LEVELS = ("error", "warning", "note")
_GZIP = b"\x1f\x8b"


@dataclass
class Verdict:
    """`ok` means that no finding is an error. The gravest come first."""

    file: str
    ok: bool
    findings: list[Finding]


def verify(
    source: Reportable,
    *,
    input_shapes: InputShapes = None,
    epoch: int | None = None,
    progress: Progress = None,
    plugin: Plugins = (),
    pair_by_order: bool = False,
    encoding: str | None = None,
) -> Verdict:
    """Read all of a model and list all that is wrong with it. Raises only if it cannot be opened as a model.

    `progress` is called with the bytes of tensors read so far and the total.
    """
    with collecting_warnings() as caught:
        if isinstance(source, Model):
            name, findings = "<model>", list(_check_model(OutlinedModel.of(source, input_shapes), False, progress))
        else:
            reading = Reading.of(
                source,
                input_shapes=input_shapes,
                epoch=epoch,
                plugin=plugin,
                pair_by_order=pair_by_order,
                encoding=encoding,
            )
            name, findings = name_of(source), list(_check_files(reading, progress))
    findings += [Finding("warning", "reading", message) for message in caught]
    findings = sorted(dict.fromkeys(findings), key=lambda finding: _LEVELS.index(finding.level))
    return Verdict(name, all(finding.level != "error" for finding in findings), findings)


def _check_files(reading: Reading, progress: Progress) -> Iterator[Finding]:
    archives = [source for source in reading.sources if first_name(source) is not None]
    members = [member for archive in archives for member in members_of(archive)]
    damage = list(_checksums(members))
    yield from damage
    try:
        outlined = OutlinedModel(reading.name, reading.outline(), reading.options.input_shapes)
    except FormatError:
        if damage:
            return
        raise
    try:
        restore_constants(outlined.model)
    except ShapeError as error:
        yield Finding("error", "weights", str(error))
    if reading.format is NNP and not damage:
        for source in reading.sources:
            yield from check_storage(source)
    if reading.format.name == "nnb":
        from netfmt.formats.nnb import board_faults

        yield from (Finding(level, "board", message) for level, message in board_faults(reading.sources))
    # gzip has a checksum, as zip has.
    if bare := [x.name for x in reading.sources if x not in archives and not x.head().startswith(_GZIP)]:
        message = f"there is no checksum in {listed(bare)}, so damage that leaves valid values would go unseen"
        yield Finding("note", "checksum", message)
    yield from _check_model(outlined, not (archives or outlined.outline.tensors), progress)


def _checksums(members: list[Member]) -> Iterator[Finding]:
    for member in members:
        try:
            member.verify()
        except FormatError as error:
            yield Finding("error", "checksum", str(error))


def _check_model(outlined: OutlinedModel, graph_only: bool, progress: Progress) -> Iterator[Finding]:
    model = outlined.model
    yield from check_networks(outlined, graph_only)
    yield from check_configs(model)
    if outlined.outline.format == "nnabla":
        sizes = outlined.outline.sizes
        hdf5 = not sizes or any(name.lower().endswith(".h5") for name in sizes)
        yield from about(model.unknown_fields, "error", "nnabla", "nnabla 1.39 does not know these fields")
        yield from (Finding(level, "nnabla", message) for level, message in incompatibilities(model, hdf5=hdf5))
    tensors = [(f'weight "{name}"', tensor) for name, tensor in outlined.outline.tensors.lazy_items()]
    weights = len(tensors)
    tensors += [
        (f'solver state {key} of "{name}" in optimizer "{optimizer}"', tensor)
        for optimizer, states in model.solver_states.items()
        for name, state in states.items()
        for key, tensor in state.tensors.lazy_items()
    ]
    done, total = 0, sum(tensor.nbytes for _, tensor in tensors)
    for position, (label, tensor) in enumerate(tensors):
        yield from _check_values(label, tensor, may_be_mask=position < weights)
        done += tensor.nbytes
        if progress:
            progress(done, total)


def _is_mask(array: Array) -> bool:
    return array.size == 1 or bool((np.isneginf(array) | (array == 0)).all())


def _check_values(label: str, tensor: Tensor, may_be_mask: bool) -> Iterator[Finding]:
    try:
        array = array_of(tensor)
    except NetfmtError as error:
        yield Finding("error", "checksum", str(error))
        return
    nan, inf = count_nonfinite(array) if is_real(array) else (0, 0)
    if may_be_mask and inf and not nan and _is_mask(array):
        yield Finding("note", "values", f"{label} is infinite as a mask or a bound is")
    elif nan or inf:
        counts = " and ".join(f"{count:,} {kind}" for count, kind in ((nan, "NaN"), (inf, "Inf")) if count)
        yield Finding("error", "values", f"{label} has {counts} among its {array.size:,} values")
