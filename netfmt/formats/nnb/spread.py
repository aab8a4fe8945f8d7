"""What the values of a tensor say about the fraction bits that it should get."""

import math
from dataclasses import dataclass, field

import numpy as np

from netfmt.formats.nnb.encodings import BITS, FIXED8, MOST_FRACTION_BITS, Encoding
from netfmt.model.tensors import Array

# Exponents from 2 ** -40, far below any step, up to float32's largest.
_LOWEST_EXPONENT, _OCTAVES = -40, 170
_MOST_SAMPLE_BYTES = 4 << 20

Interval = tuple[float, float]
EVERYTHING = -math.inf, math.inf


@dataclass
class Spread:
    """The values that a tensor takes: their bounds, and for each sign and power of two, their count and moments.

    `samples` has its values in the first few passes, if it `keeps_samples`.
    """

    low: float = 0.0
    high: float = 0.0
    moments: Array = field(default_factory=lambda: np.zeros((3, 2, _OCTAVES)))
    keeps_samples: bool = False
    samples: list[Array] = field(default_factory=list)

    @classmethod
    def of(cls, values: Array) -> "Spread":
        spread = cls()
        spread.add(values)
        return spread

    def add(self, values: Array) -> None:
        """The first axis is that of the passes."""
        if self.keeps_samples:
            self.samples += map(np.array, values[: max(_MOST_SAMPLE_BYTES // values[0].nbytes, 1) - len(self.samples)])
        if not np.isfinite(values).all():
            self.low, self.high = EVERYTHING
            return
        self.low, self.high = float(values.min(initial=self.low)), float(values.max(initial=self.high))
        values = values[values != 0]
        sizes = np.abs(values, dtype=np.float64)
        bins = (np.frexp(sizes)[1] - _LOWEST_EXPONENT).clip(0, _OCTAVES - 1) + _OCTAVES * (values > 0)
        for power, weights in enumerate((None, sizes, sizes * sizes)):
            self.moments[power] += np.bincount(bins, weights, 2 * _OCTAVES).reshape(2, _OCTAVES)

    def reach(self, needed: Interval = EVERYTHING) -> float:
        """The largest magnitude that matters, if all beyond `needed` has the same effect as its bounds."""
        return max(min(-self.low, -needed[0]), min(self.high, needed[1]), 0)

    def noise(self, encoding: Encoding, needed: Interval = EVERYTHING) -> float:
        """The expected squared error from rounding and saturating, as a share of the squared values."""
        limit = -encoding.bounds[0]
        beyond = round(math.log2(limit)) + 1 - _LOWEST_EXPONENT
        error = energy = 0.0
        for side, bound in enumerate((-needed[0], needed[1])):
            if bound > 0:
                error += self.moments[0, side, :beyond].sum() * encoding.step**2 / 12
                energy += self.moments[2, side].sum()
            if bound > limit:
                count, total, squares = self.moments[:, side, beyond:].sum(axis=1)
                top = limit - encoding.step * side
                error += squares - 2 * top * total + top * top * count
        return error / energy if energy else 0.0

    def widest_q(self, kind: str, needed: Interval = EVERYTHING) -> int:
        """The most fraction bits that hold every value. It may be outside what a file can say."""
        reach = self.reach(needed)
        if not 0 < reach < math.inf:
            return -1 if reach else MOST_FRACTION_BITS
        return BITS[kind] - 1 - math.ceil(math.log2(reach))

    def fits(self, kind: str, needed: Interval = EVERYTHING) -> bool:
        """Whether the values are neither too large, nor so small that under 4 bits of them would be left."""
        return 0 <= self.widest_q(kind, needed) <= MOST_FRACTION_BITS + BITS[kind] - 5

    def best_q(self, kind: str, needed: Interval = EVERYTHING, *, is_complete: bool = False) -> int:
        """In 8 bits, saturating a few values may pay. In 16, a bit is kept for those that no sample has shown."""
        widest = self.widest_q(kind, needed)
        choices = range(widest, widest + 3) if kind == FIXED8 else [widest if is_complete else widest - 1]
        possible = dict.fromkeys(min(max(q, 0), MOST_FRACTION_BITS) for q in choices)
        return min(possible, key=lambda q: self.noise(Encoding(kind, q), needed))
