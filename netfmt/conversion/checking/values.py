"""Decides whether two runs agree."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from netfmt.errors import MismatchError
from netfmt.model.tensors import Array

# Floats that are all whole and below this are indices or counts, for which being near is of no use.
_LARGEST_INDEX = 2**20
# Values that stand this far above the rest are of another kind, as a mask's -1e4 is.
_GAP = 100
_MOST_LEVELS = 4
# Two right programs may round this share of an array's values apart, by one step. An average of a few has many ties.
_FLIPPED_SHARE = 0.1
# On a processor without VNNI, MXNet's int8 kernels saturate a partial sum now and then.
_SATURATED_SHARE = 0.01


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `relative` of itself, plus `of_scale` of its array's usual values, plus `absolute`.

    An element near zero is a sum of larger terms, so its error follows its neighbours. `rounding` is a little more
    than the relative step between two floats.
    """

    relative: float
    of_scale: float
    absolute: float
    rounding: float = 2**-20

    @classmethod
    def of(cls, share: float) -> "Tolerance":
        return cls(share, share / 10, share / 1000)


DEFAULT = Tolerance.of(1e-3)
FLOAT16 = Tolerance(1e-2, 1e-2, 1e-4, 2**-10)


def largest_error(
    expected: Mapping[str, Array],
    actual: Mapping[str, Array],
    tolerance: Tolerance = DEFAULT,
    slack: Mapping[str, Array] | None = None,
    kind: str = "output",
) -> float:
    """The largest error over all of `expected`, or MismatchError. `slack` is a further error to allow."""
    largest = 0.0
    for name, want in expected.items():
        got = actual[name]
        # MXNet has no scalars.
        if want.shape != got.shape and not want.size == got.size == 1:
            raise MismatchError(f'{kind} "{name}" has shape {got.shape}, not {want.shape}')
        error, wrong = _compare(want, got, tolerance, (slack or {}).get(name, 0.0))
        if wrong.any():
            at = int(np.argmax(np.where(wrong, error, -1)))
            values = f"{got.ravel()[at]!s} for {want.ravel()[at]!s}"
            counts = f"{np.count_nonzero(wrong):,} of {want.size:,} values"
            raise MismatchError(f'{kind} "{name}" is off by up to {error[at]:.3g} ({values}) in {counts}')
        largest = max(largest, float(error.max(initial=0)))
    return largest


def agree(want: Array, got: Array, tolerance: Tolerance) -> bool:
    return want.size == got.size and not _compare(want, got, tolerance, 0.0)[1].any()


def largest_value(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)], dtype=np.float64).max(initial=0))


def slack_for_noise(want: Array, others: list[Array], tolerance: Tolerance, *, is_capped: bool) -> Array:
    """How far rounding alone moves each value, judged by `others`: the same from inputs that differ in their last bits.

    No other program can be nearer to the source than that. But a step in the function looks like noise too, so
    `is_capped` allows no more than the largest value would.
    """
    if want.dtype.kind != "f" or any(other.shape != want.shape for other in others) or not (others and want.size):
        return np.zeros(())
    with np.errstate(invalid="ignore"):
        noise = np.nan_to_num(np.abs(np.array(others, np.float64) - want), posinf=0).max(axis=0).ravel()
    slack: Array = 4 * np.maximum(noise, np.median(noise))
    return np.minimum(slack, tolerance.of_scale * largest_value(want)) if is_capped else slack


def rounded_alike(want: Array, got: Array, *, may_saturate: bool) -> bool:
    """Whether two quantized arrays differ only by ties that went the other way, or where the source saturated."""
    levels = np.unique(want).astype(np.float64)
    if want.shape != got.shape or len(levels) < 2 or not np.isfinite(got).all():
        return False
    steps = np.abs(want.astype(np.float64) - got) / np.diff(levels).min()
    return bool(
        np.mean(steps > 0.5) <= _FLIPPED_SHARE and np.mean(steps > 1.5) <= (_SATURATED_SHARE if may_saturate else 0)
    )


def order_alike(keys: Array, want: Array, got: Array, axis: int) -> bool:
    """Whether two lists of positions along `axis` differ only in the order of equal keys."""
    if want.shape != got.shape or not np.all((got >= 0) & (got < keys.shape[axis])):
        return False
    wanted, found = (np.take_along_axis(keys, positions.astype(np.intp), axis) for positions in (want, got))
    return bool(np.array_equal(wanted, found) and np.diff(np.sort(got, axis), axis=axis).all())


def _compare(want: Array, got: Array, tolerance: Tolerance, slack: Array | float) -> tuple[Array, Array]:
    """Each element's error, and whether it is too large."""
    want, got = want.ravel(), got.ravel()
    same = (want == got) | (np.isnan(want) & np.isnan(got))
    if want.dtype.kind == "f":  # ONNX Runtime masks with the lowest float where the standard says -inf
        same |= (want == np.finfo(want.dtype).min) & (got == -np.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.where(same, 0, np.abs(want.astype(np.float64) - got))
    error[np.isnan(error)] = np.inf
    if want.dtype.kind != "f" or got.dtype.kind != "f" or (tolerance is DEFAULT and _are_whole(want, got)):
        return error, ~same & ((error > slack) | (error == 0))  # past 2^53, float64 misses a difference
    sizes = np.where(np.isfinite(want), np.abs(want, dtype=np.float64), 0)
    allowed = tolerance.relative * sizes + tolerance.absolute + slack
    if np.any(error > allowed):
        allowed += tolerance.of_scale * _usual_size(sizes)
    return error, error > allowed


def _are_whole(*arrays: Array) -> bool:
    return all(largest_value(x) < _LARGEST_INDEX and np.array_equal(x, np.round(x)) for x in arrays)


def _usual_size(sizes: Array) -> float:
    """The size that the errors of values near zero follow: the largest, unless that is far above most of the others."""
    ordered = np.sort(sizes[sizes > 0])
    # A mask or an outlier stands apart from the rest and has few levels, however many of the values it is.
    for end in np.flatnonzero(ordered[1:] > _GAP * ordered[:-1])[::-1] + 1:
        if len(np.unique(np.round(np.log(ordered[end:]), 1))) > _MOST_LEVELS:
            break
        # One or two values may be that small by chance.
        if end >= min(3, ordered.size / 2):
            ordered = ordered[:end]
    if not ordered.size:
        return 0.0
    above_noise = ordered[ordered > 1e-5 * ordered[-1]]
    return float(min(ordered[-1], _GAP * above_noise[above_noise.size // 10]))
