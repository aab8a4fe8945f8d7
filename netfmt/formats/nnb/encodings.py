"""How a tensor's values are stored: as floats, as integers with a number of fraction bits, or as signs."""

from typing import NamedTuple

import numpy as np

from netfmt.model.tensors import Array

FLOAT32, FIXED16, FIXED8, SIGN = "float32", "fixed16", "fixed8", "sign"
TYPES = (FLOAT32, FIXED16, FIXED8, SIGN)  # in the order of their numbers in a file
BITS = {FLOAT32: 32, FIXED16: 16, FIXED8: 8, SIGN: 1}
MOST_FRACTION_BITS = 15

_DTYPES = {FLOAT32: "<f4", FIXED16: "<i2", FIXED8: "i1"}


class Encoding(NamedTuple):
    """In fixed point, a value is its integer divided by 2 ** q."""

    type: str
    q: int = 0

    def __str__(self) -> str:
        return f"{self.type}_{self.q}" if self.is_fixed else self.type

    @property
    def is_fixed(self) -> bool:
        return self.type in (FIXED16, FIXED8)

    @property
    def step(self) -> float:
        return 2.0**-self.q

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value of a fixed-point encoding."""
        half = 1 << BITS[self.type] - 1
        return -half * self.step, (half - 1) * self.step

    def byte_count(self, size: int) -> int:
        return (size * BITS[self.type] + 7) // 8

    def nearest(self, values: Array) -> Array:
        """The nearest values that a fixed-point encoding has."""
        return np.asarray(np.rint(np.clip(values, *self.bounds) / self.step) * self.step)

    def encode(self, values: Array) -> bytes:
        """Rounds to the nearest value, and saturates."""
        if self.type == SIGN:
            return np.packbits(values.ravel() > 0, bitorder="little").tobytes()
        if self.is_fixed:
            values = self.nearest(values) / self.step
        return np.asarray(values).astype(_DTYPES[self.type]).tobytes()

    def decode(self, data: bytes, size: int) -> Array:
        """The first `size` values, as float32."""
        if self.type == SIGN:
            bits = np.unpackbits(np.frombuffer(data, np.uint8), count=size, bitorder="little")
            return np.where(bits, np.float32(1), np.float32(-1))
        values = np.frombuffer(data, _DTYPES[self.type], size).astype(np.float32)
        return values * np.float32(self.step) if self.is_fixed else values


FLOAT = Encoding(FLOAT32)
