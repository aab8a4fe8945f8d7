"""Rules for products of matrices, linear algebra and fused attention."""

import math
from collections.abc import Sequence

from netfmt import functions as F
from netfmt import limits
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.rules.numpy_arrays import last_diagonal, lower_triangle
from netfmt.graph.build.arithmetic import equal, matmul, multiply, scaled, where
from netfmt.graph.build.layout import as_matrix, move_axis, other_axes, positions_along, reshape, slice_axis, transpose
from netfmt.graph.build.ranking import argmax
from netfmt.graph.dtypes import INT64
from netfmt.graph.shapes.checks import agree, common, from_start
from netfmt.graph.variable import Variable, cast

_LAST_AXES = "the matrices are on the last two axes"
_NODES_FOR_A_COLUMN = 32


@imports("dot")
def dot(a: Variable, b: Variable, *, transpose_a: bool = False, transpose_b: bool = False) -> Variable:
    y = tensordot(a, b, a_axes_summed=(0 if transpose_a else -1,), b_axes_summed=(-1 if transpose_b else 0,))
    return reshape(y, y.shape or (1,))


@imports("_npi_tensordot")
def tensordot(a: Variable, b: Variable, *, a_axes_summed: Ints, b_axes_summed: Ints) -> Variable:
    left, right = ([from_start(axis, x.ndim) for axis in axes] for x, axes in ((a, a_axes_summed), (b, b_axes_summed)))
    a, b = transpose(a, [*other_axes(a, left), *left]), transpose(b, [*right, *other_axes(b, right)])
    kept, summed = a.ndim - len(left), len(right)
    common(a.shape[kept:], b.shape[:summed], f"it sums over sizes {a.shape[kept:]} and {b.shape[:summed]}")
    return reshape(F.affine(as_matrix(a, kept), as_matrix(b, summed)), (*a.shape[:kept], *b.shape[summed:]))


@imports("_npi_tensordot_int_axes")
def tensordot_at_ends(a: Variable, b: Variable, *, axes: int) -> Variable:
    if not 0 <= axes <= a.ndim:
        raise ValueError(f"axes is {axes}")
    return tensordot(a, b, a_axes_summed=tuple(range(a.ndim - axes, a.ndim)), b_axes_summed=tuple(range(axes)))


@imports("_np_dot")
def numpy_dot(a: Variable, b: Variable) -> Variable:
    if not (a.ndim and b.ndim):
        return multiply(a, b)
    return tensordot(a, b, a_axes_summed=(-1,), b_axes_summed=(max(b.ndim - 2, 0),))


@imports("_npi_matmul")
def numpy_matmul(a: Variable, b: Variable) -> Variable:
    return matmul(a, b)


@imports("_npi_einsum", ignores="optimize")
def einsum(*operands: Variable, subscripts: str) -> Variable:
    return F.einsum(*operands, equation=subscripts.replace(" ", ""))


@imports("khatri_rao")
def khatri_rao(first: Variable, *others: Variable) -> Variable:
    for matrix in others:
        first = as_matrix(multiply(reshape(first, (first.shape[0], 1, first.shape[1])), matrix), 2)
    return first


@imports("batch_dot", "_linalg_gemm2", limit=_LAST_AXES)
def batch_dot(
    a: Variable, b: Variable, *, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1, axis: int = -2
) -> Variable:
    one_of("axis", axis, -2, a.ndim - 2)
    return scaled(matmul(move_axis(a, -1, -2) if transpose_a else a, move_axis(b, -1, -2) if transpose_b else b), alpha)


@imports("_linalg_gemm", limit=_LAST_AXES)
def gemm(
    a: Variable,
    b: Variable,
    c: Variable,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
) -> Variable:
    return batch_dot(a, b, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis) + scaled(c, beta)


def _stacked(x: Variable) -> Variable:
    return reshape(x, (-1, *x.shape[-2:]))


@imports("_linalg_det")
def determinant(x: Variable, *, numpy_shapes: bool) -> Variable:
    return reshape(F.batch_det(_stacked(x)), x.shape[:-2] or (() if numpy_shapes else (1,)))


@imports("_linalg_slogdet")
def log_determinant(x: Variable, *, numpy_shapes: bool) -> list[Variable]:
    """By elimination, with a sum of the logarithms of the pivots. The determinant itself soon overflows."""
    rest, size = _stacked(x), int(agree("the sides of its matrices", *x.shape[-2:]))
    limits.spend(f"a determinant of size {size:,}", nodes=_NODES_FOR_A_COLUMN * size, operations=2 * size**3)
    signs, logarithms = [], []
    for left in range(size, 0, -1):
        row = argmax(abs(rest[:, :, :1]), 1, keepdims=True)
        is_pivot = equal(row, positions_along(left, 1, 3, INT64))
        pivot_row = F.sum(where(is_pivot, rest, 0), 1, keepdims=True)
        pivot = pivot_row[:, :, :1]
        signs.append(F.sign(pivot, 0) * (1 - cast(row > 0, x.dtype) * 2))
        logarithms.append(F.log(abs(pivot)))
        if left > 1:
            others = where(is_pivot, rest[:, :1], rest)[:, 1:]
            rest = others[:, :, 1:] - others[:, :, :1] / (pivot + F.equal_scalar(pivot, 0)) * pivot_row[:, :, 1:]
    totals = F.prod(F.concatenate(*signs, axis=1), 1), F.sum(F.concatenate(*logarithms, axis=1), 1)
    return [reshape(total, x.shape[:-2] or (() if numpy_shapes else (1,))) for total in totals]


@imports("_linalg_inverse")
def inverse(x: Variable) -> Variable:
    return reshape(F.batch_inv(_stacked(x)), x.shape)


@imports("_npi_solve")
def solve(a: Variable, b: Variable) -> Variable:
    columns = b if b.ndim == a.ndim else reshape(b, (*b.shape, 1))
    return reshape(matmul(inverse(a), columns), b.shape)


@imports("_linalg_potrf", "_npi_cholesky")
def cholesky(x: Variable, *, lower: bool = True) -> Variable:
    one_of("lower", lower, True)
    return reshape(F.batch_cholesky(_stacked(x)), x.shape)


def _triangle(x: Variable, lower: bool, transposed: bool) -> Variable:
    """MXNet does not read the other half."""
    half = lower_triangle(x if lower else move_axis(x, -1, -2))
    return half if lower != transposed else move_axis(half, -1, -2)


@imports("_linalg_potri")
def inverse_from_cholesky(x: Variable) -> Variable:
    return gram(inverse(lower_triangle(x)), transpose=True)


@imports("_linalg_syrk")
def gram(x: Variable, *, transpose: bool = False, alpha: float = 1) -> Variable:
    return batch_dot(x, x, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


@imports("_linalg_trmm")
def triangular_product(
    a: Variable, b: Variable, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> Variable:
    a = _triangle(a, lower, transpose)
    return scaled(matmul(b, a) if rightside else matmul(a, b), alpha)


@imports("_linalg_trsm")
def triangular_solution(
    a: Variable, b: Variable, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> Variable:
    a = inverse(_triangle(a, lower, transpose))
    return scaled(matmul(b, a) if rightside else matmul(a, b), alpha)


@imports("_linalg_sumlogdiag")
def sum_of_log_diagonal(x: Variable) -> Variable:
    return reshape(F.sum(F.log(last_diagonal(x)), -1), x.shape[:-2] or (1,))


def _projections(packed: Variable, heads: int, count: int) -> Sequence[Variable]:
    """The `count` interleaved ones, such as queries, keys and values, each as (batch * heads, steps, features)."""
    steps, batch, width = packed.shape
    features = width // (count * heads)
    parts = reshape(packed, (steps, batch * heads, count * features))
    return [transpose(slice_axis(parts, 2, at * features, (at + 1) * features), (1, 0, 2)) for at in range(count)]


def _scores(queries: Variable, keys: Variable) -> Variable:
    return batch_dot(queries, keys, transpose_b=True, alpha=1 / math.sqrt(int(keys.shape[-1])))


def _attended(attention: Variable, values: Variable, heads: int) -> Variable:
    y = transpose(batch_dot(attention, values), (1, 0, 2))
    return reshape(y, (y.shape[0], y.shape[1] // heads, y.shape[2] * heads))


@imports("_contrib_interleaved_matmul_selfatt_qk")
def self_attention_scores(packed: Variable, *, heads: int) -> Variable:
    return _scores(*_projections(packed, heads, 3)[:2])


@imports("_contrib_interleaved_matmul_selfatt_valatt")
def self_attended_values(packed: Variable, attention: Variable, *, heads: int) -> Variable:
    return _attended(attention, _projections(packed, heads, 3)[2], heads)


@imports("_contrib_interleaved_matmul_encdec_qk")
def cross_attention_scores(queries: Variable, packed: Variable, *, heads: int) -> Variable:
    return _scores(_projections(queries, heads, 1)[0], _projections(packed, heads, 2)[0])


@imports("_contrib_interleaved_matmul_encdec_valatt")
def cross_attended_values(packed: Variable, attention: Variable, *, heads: int) -> Variable:
    return _attended(attention, _projections(packed, heads, 2)[1], heads)
