"""Rules for products of matrices, linear algebra and fused attention."""

import math

from netfmt import functions as F
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.graph.build.arithmetic import matmul, scaled
from netfmt.graph.build.layout import as_matrix, move_axis, reshape, slice_axis, transpose
from netfmt.graph.variable import Variable

_LAST_AXES = "the matrices are on the last two axes"


@imports("dot")
def dot(a: Variable, b: Variable, *, transpose_a: bool = False, transpose_b: bool = False) -> Variable:
    a, b = move_axis(a, 0, -1) if transpose_a else a, move_axis(b, -1, 0) if transpose_b else b
    shape = (*a.shape[:-1], *b.shape[1:]) or (1,)
    return reshape(F.affine(as_matrix(a, -1), as_matrix(b, 1)), shape)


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
def determinant(x: Variable) -> Variable:
    return reshape(F.batch_det(_stacked(x)), x.shape[:-2] or (1,))


@imports("_linalg_slogdet")
def log_determinant(x: Variable) -> list[Variable]:
    sign = F.sign(determinant(x), 0)
    return [sign, reshape(F.batch_logdet(_stacked(x)), sign.shape)]


@imports("_linalg_inverse")
def inverse(x: Variable) -> Variable:
    return reshape(F.batch_inv(_stacked(x)), x.shape)


@imports("_linalg_potrf")
def cholesky(x: Variable) -> Variable:
    return reshape(F.batch_cholesky(_stacked(x)), x.shape)


def _projection(packed: Variable, heads: int, which: int) -> Variable:
    """The queries (0), keys (1) or values (2) as (batch * heads, steps, features)."""
    steps, batch, width = packed.shape
    parts = reshape(packed, (steps, batch * heads, 3, width // (3 * heads)))
    return transpose(reshape(slice_axis(parts, 2, which, which + 1), (*parts.shape[:2], parts.shape[3])), (1, 0, 2))


@imports("_contrib_interleaved_matmul_selfatt_qk")
def attention_scores(packed: Variable, *, heads: int) -> Variable:
    queries, keys = _projection(packed, heads, 0), _projection(packed, heads, 1)
    return batch_dot(queries, keys, transpose_b=True, alpha=1 / math.sqrt(int(keys.shape[-1])))


@imports("_contrib_interleaved_matmul_selfatt_valatt")
def attended_values(packed: Variable, attention: Variable, *, heads: int) -> Variable:
    attended = transpose(batch_dot(attention, _projection(packed, heads, 2)), (1, 0, 2))
    return reshape(attended, (*packed.shape[:2], packed.shape[2] // 3))
