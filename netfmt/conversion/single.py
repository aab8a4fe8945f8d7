"""Converts one model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from netfmt.api import save
from netfmt.conversion.checking.check import Check, check_conversion
from netfmt.conversion.checking.sides import Job
from netfmt.conversion.source import new_names, read_source
from netfmt.conversion.staging import publish, staging
from netfmt.errors import GraphError, MismatchError, UnsupportedError, UnsupportedNode, UsageError, listed, warn
from netfmt.formats.mxnet.checkpoint import warn_of_later_epoch
from netfmt.formats.reading import Files, InputShapes, Reading
from netfmt.formats.registry import FOREIGN_GRAPHS, WEIGHTS_ONLY, suffix_of
from netfmt.formats.validation import as_arrays, as_count, as_path, as_selection, as_strings, wrong
from netfmt.io.files import PathLike
from netfmt.message import editing
from netfmt.message.selection import Selection
from netfmt.model.model import Model


@dataclass
class Conversion:
    """What `convert` did, or would do.

    Attributes:
        files: the files written. Empty after a dry run.
        check: what was compared, or None if the check was skipped.
        renamed: the old and new name of each weight that changed.
        unsupported: after a dry run, every node that cannot be converted.
    """

    files: list[Path] = field(default_factory=list)
    check: Check | None = None
    renamed: dict[str, str] = field(default_factory=dict)
    unsupported: list[UnsupportedNode] = field(default_factory=list)


def convert(
    source: Files,
    target: PathLike,
    *,
    input_shapes: InputShapes = None,
    epoch: int | None = None,
    executor: str | None = None,
    network: str | None = None,
    batch_size: int | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    init: bool = False,
    opset: int | None = None,
    rename: Mapping[str, str] | None = None,
    strip_prefix: str = "",
    dtype: str | None = None,
    deploy: bool = False,
    metadata: Mapping[str, str] | None = None,
    check: bool = True,
    sample: Mapping[str, ArrayLike] | None = None,
    reference: PathLike | Sequence[PathLike] = (),
    dry_run: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Conversion:
    """Convert `source` to the format that `target` names. The target appears only if the check passes.

    The arguments up to `opset` are those of `load` and `save`. `epoch` picks the MXNet checkpoint to read, and
    numbers the one that is written.

    Args:
        rename: text to replace in the names of weights.
        strip_prefix: text to remove from their start.
        dtype: "float16" or "float32", for the floating-point weights.
        deploy: drop the training networks, set-up and solver state.
        metadata: strings to attach.
        check: compare the result with the source, and raise MismatchError if they differ.
        sample: inputs for the check, in place of seeded ones.
        reference: interpreters that have nnabla or MXNet, for the check to run.
        dry_run: write nothing, and list what is unsupported instead of raising.
        progress: called with the number of steps done and their total.
    """
    target = as_path("the target", target)
    suffix = suffix_of(str(target))
    selection = as_selection(executor, network, batch_size, init=init)
    replacements, sample = as_strings("rename", rename), as_arrays("sample", sample)
    report = progress or (lambda done, total: None)
    if not isinstance(strip_prefix, str):
        raise wrong("strip_prefix", "a string", strip_prefix)
    if dtype == "float16" and suffix == "-symbol.json":
        raise UsageError(f"{target}: netfmt writes MXNet graphs in float32. float16 is for the other formats")
    if not check and (sample or reference):
        raise UsageError("-i and --reference are for the check, so they cannot go with --no-check")
    reading = Reading.of(source, input_shapes=input_shapes, inputs=inputs, outputs=outputs)
    reading = reading.changed(needs_graph=suffix in FOREIGN_GRAPHS)
    written_epoch = as_count("the epoch", epoch or 0) if suffix == "-symbol.json" else 0
    if reading.format == "mxnet" or suffix != "-symbol.json":
        reading = reading.at_epoch(epoch)

    result = Conversion()
    if given_weights := reading.options.weights:
        result.renamed = new_names(given_weights, replacements, strip_prefix)
        reading = reading.changed(weights=editing.renamed_tensors(given_weights, result.renamed))
    try:
        reading, model, selection = read_source(reading, selection, suffix)
        if not given_weights:
            result.renamed = new_names(model.parameters, replacements, strip_prefix)
            model = editing.renamed(model, result.renamed) if result.renamed else model
        model.metadata |= as_strings("metadata", metadata)
        if init and suffix not in FOREIGN_GRAPHS:
            model = editing.selected(model, Selection(selection.executor, selection.network, init=True))
        model = editing.deployed(model) if deploy else model
        if suffix in WEIGHTS_ONLY and not (model.parameters or model.solver_states):
            raise UsageError(f"{reading.name}: holds no weights to write to {target}. The last name is the target")
        if (len(reading.sources) > 1 or given_weights) and suffix not in FOREIGN_GRAPHS:
            _require_fit(model, result if dry_run else None)
        report(1, 3)
        with staging(target, dry_run=dry_run) as path:
            staged = _write(path, model, selection, dtype, opset, written_epoch)
            report(2, 3)
            if check and not dry_run:
                result.check = check_conversion(Job(reading, model, selection, path, staged, dtype), sample, reference)
            if not dry_run:
                result.files = publish(staged, target)
    except UnsupportedError as error:
        if not (dry_run and error.nodes):
            raise
        result.unsupported = error.nodes
    except GraphError as error:  # found while writing, but the source's fault
        error.args = (str(error).replace(f"{target}: ", f"{reading.name}: ", 1),)
        raise
    except MismatchError as error:
        raise MismatchError(f"{target} was not written: {error}") from None
    if result.files and suffix == "-symbol.json":
        warn_of_later_epoch(target, written_epoch)
    return result


def _write(
    path: Path, model: Model, selection: Selection, dtype: str | None, opset: int | None, epoch: int
) -> list[Path]:
    files = save(
        path,
        editing.cast(model, dtype) if dtype else model,
        durable=False,
        executor=selection.executor,
        network=selection.network,
        batch_size=selection.batch_size,
        init=selection.init,
        opset=opset,
        epoch=epoch,
    )
    if dtype == "float16" and suffix_of(path.name) == ".onnx":
        from netfmt.conversion.float16 import store_as_float16

        return store_as_float16(path, model.parameters)
    return files


def _require_fit(model: Model, preview: Conversion | None) -> None:
    """Weights that were given with a graph must fit it. A preview of new names is most needed when they do not."""
    if not model.proto.network or not model.parameters:
        return
    try:
        if unused := editing.require_weights(model):
            warn(f"no network uses the weights {listed(unused)}")
    except GraphError as error:
        if preview is None or not preview.renamed:
            raise
        warn(f"the conversion would fail: {error}")
