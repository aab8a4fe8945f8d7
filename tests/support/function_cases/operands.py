"""The inputs and parameters of a case: a shape, and the way to draw values for it."""

import dataclasses
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True)
class Operand:
    """Values are standard normal unless a method chooses others."""

    shape: tuple
    stored: bool
    draw: Callable = lambda random, shape: random.standard_normal(shape)
    dtype: str = "float32"

    def values(self, random):
        return np.asarray(self.draw(random, self.shape)).astype(self.dtype)

    def between(self, low, high):
        return dataclasses.replace(self, draw=lambda random, shape: random.uniform(low, high, shape))

    def positive(self):
        return self.between(0.3, 2)

    def unit(self):
        return self.between(0.05, 0.95)

    def ints(self, low, stop, dtype="float32"):
        return dataclasses.replace(self, draw=lambda random, shape: random.randint(low, stop, shape), dtype=dtype)

    def halves(self):
        return dataclasses.replace(self, draw=lambda random, shape: random.randint(-5, 6, shape) / 2)

    def cycle(self, *values):
        return dataclasses.replace(self, draw=lambda random, shape: np.resize(values, shape))

    def ascending(self):
        return dataclasses.replace(self, draw=lambda random, shape: np.sort(self.draw(random, shape)))

    def definite(self):
        """Symmetric, positive definite and well conditioned matrices."""

        def draw(random, shape):
            root = random.standard_normal(shape)
            return root @ root.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-2])

        return dataclasses.replace(self, draw=draw)
