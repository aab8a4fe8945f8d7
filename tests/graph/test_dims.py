"""Sizes that are expressions, against Python's own arithmetic at many values."""

import operator
import random

import pytest

from netfmt import Variable
from netfmt.errors import ShapeError
from netfmt.graph import dims
from netfmt.graph.dims import BATCH, SymbolicError, always_at_least, equal_size, substitute, symbol

H, W = symbol("H"), symbol("W")


def test_five_halvings_are_one_division():
    size = H
    for _ in range(5):
        size = (size + 2 - 3) // 2 + 1
    assert repr(size) == "(H + 31) // 32"
    assert H // 2 // 2 == H // 4
    assert (16 * H + 1) // 2 == 8 * H


def test_a_product_divides_by_its_factors():
    assert BATCH * (H // 2 - 1) * (W + 3) // (BATCH * (W + 3)) == H // 2 - 1


def expression(generator, depth):
    """A size, and the same as a plain function of H and W."""
    if depth == 0:
        number = generator.randint(-9, 9)
        return generator.choice([(H, lambda h, w: h), (W, lambda h, w: w), (number, lambda h, w: number)])
    a, at_a = expression(generator, depth - 1)
    if generator.random() < 0.35:
        divisor = generator.choice([-3, 2, 2, 3, 4, 6])
        return a // divisor, lambda h, w: at_a(h, w) // divisor
    b, at_b = expression(generator, generator.randrange(depth))
    plain = generator.choice([operator.add, operator.sub, operator.mul, min, max])
    ours = {min: dims.minimum, max: dims.maximum}.get(plain, plain)
    return ours(a, b), lambda h, w: plain(at_a(h, w), at_b(h, w))


def test_arithmetic_text_and_proofs_hold_at_every_size():
    generator = random.Random(0)
    for _ in range(600):
        size, plain = expression(generator, 4)
        for h, w in [(1, 1), (1, 8), (2, 3), (7, 1), (13, 64), (1001, 998)]:
            assert substitute([size], {H: h, W: w}) == (plain(h, w),), size
            assert eval(repr(size), {"H": h, "W": w}) == plain(h, w), size
            assert not always_at_least(size, plain(h, w) + 1), size


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_slice_of_a_free_axis_has_pythons_length(step):
    for start in (None, -4, -1, 0, 2):
        for stop in (None, -3, 0, 1, 5):
            shape = Variable([H])[start:stop:step].shape
            for h in range(1, 9):
                assert substitute(shape, {H: h}) == (len(range(h)[start:stop:step]),)


def test_sizes_that_may_be_equal_are_taken_to_be():
    assert equal_size(H // 2 * 2, H, "") == H
    with pytest.raises(ShapeError) as never:
        equal_size(H + 1, H, "")
    assert not isinstance(never.value, SymbolicError)
    with pytest.raises(SymbolicError) as only_once:
        equal_size(2 * H + 2, 30, "")
    assert only_once.value.solution == {H: 14}
