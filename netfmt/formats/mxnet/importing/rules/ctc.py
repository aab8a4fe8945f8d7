"""The rule for the loss of connectionist temporal classification."""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import as_index
from netfmt.graph.build.arithmetic import clip, equal, less, where
from netfmt.graph.build.constants import full, size_as_value
from netfmt.graph.build.control import scan
from netfmt.graph.build.indexing import take_along
from netfmt.graph.build.layout import along, expand, pad, positions_along, reshape, stack, unsqueeze
from netfmt.graph.build.ranking import largest
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.shapes.checks import rank
from netfmt.graph.variable import Variable, cast

_IMPOSSIBLE = -1e30  # as a logarithm that sums and gradients can bear


@imports("CTCLoss")
def ctc_loss(
    x: Variable,
    labels: Variable,
    *lengths: Variable,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: str = "first",
) -> Variable:
    """The forward algorithm over the labels with a blank around each. As in MXNet, too long a label costs 0."""
    one_of("blank_label", blank_label, "first", "last")
    rank("its input", x.shape, 3)
    rank("its labels", labels.shape, 2)
    if len(lengths) != use_data_lengths + use_label_lengths:
        raise ShapeError(f"cannot have {2 + len(lengths)} inputs")
    steps, batch, classes = x.shape[0], x.shape[1], int(x.shape[2])
    blank, padding = (0, 0) if blank_label == "first" else (classes - 1, -1)
    labels, *given = (F.unlink(F.floor(cast(as_index(each), FLOAT32))) for each in (labels, *lengths))
    durations = along(given[0], 0, 2) if use_data_lengths else expand(size_as_value(steps), (batch, 1))
    if use_label_lengths:
        counts = along(given[-1], 0, 2)
    else:
        counts = F.sum(F.equal_scalar(F.cumsum(F.equal_scalar(labels, padding), 1), 0), 1, keepdims=True)

    pairs = stack([full(labels.shape, blank), clip(labels, 0, classes - 1)], 2)
    path = pad(reshape(pairs, (batch, 2 * labels.shape[1])), [(0, 1)], value=blank)
    places = positions_along(path.shape[1], 1, 2)
    may_skip = F.not_equal(path, _shifted(path, 2, blank))
    scores = take_along(F.log_softmax(x, 2), expand(path, (steps, *path.shape)), 2)
    is_running = less(positions_along(steps, 0, 3), unsqueeze(durations, [0]))
    start = where(expand(places < 1, path.shape), 0, _IMPOSSIBLE)
    (last,) = scan(_step, [start], [scores, is_running], [may_skip])
    is_end = equal(places, counts * 2) + equal(places, counts * 2 - 1)
    total = _log_sum(where(is_end, last, _IMPOSSIBLE), 1)
    return where(total < _IMPOSSIBLE / 2, 0, -total)


def _step(before: Variable, scores: Variable, is_running: Variable, may_skip: Variable) -> Sequence[Variable]:
    skipping = where(may_skip, _shifted(before, 2, _IMPOSSIBLE), _IMPOSSIBLE)
    arriving = _log_sum(stack([before, _shifted(before, 1, _IMPOSSIBLE), skipping], 0), 0)
    return [where(is_running, arriving + scores, before)]


def _shifted(x: Variable, count: int, filler: float) -> Variable:
    return pad(x, [(count, 0)], value=filler)[:, :-count]


def _log_sum(x: Variable, axis: int) -> Variable:
    peak = F.unlink(largest(x, [axis], keepdims=True))
    return F.sum(F.log(F.sum(F.exp(x - peak), axis, keepdims=True)) + peak, axis)
