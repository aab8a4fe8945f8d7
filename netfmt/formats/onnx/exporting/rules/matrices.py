"""Matrix products, and linear algebra. ONNX has no inverse or factorization, so those go a column at a time."""

from netfmt import limits
from netfmt.formats.onnx.exporting.steps import cut, positions
from netfmt.formats.onnx.exporting.writer import OnnxWriter, Value, exports


def _transposed(x: Value, rank: int) -> Value:
    return x.transpose([*range(rank - 2), rank - 1, rank - 2])


@exports("BatchMatmul")
def batch_matmul(op: OnnxWriter, a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    return op.MatMul(_transposed(a, a.ndim) if transpose_a else a, _transposed(b, b.ndim) if transpose_b else b)


@exports("Einsum", limit="needs opset 12")
def einsum(op: OnnxWriter, *xs: Value, equation: str) -> Value:
    return op.Einsum(*xs, equation=equation.replace(" ", ""))


@exports("BatchDet")
def batch_det(op: OnnxWriter, x: Value) -> Value:
    return op.Det(x)


@exports("BatchLogdet")
def batch_logdet(op: OnnxWriter, x: Value) -> Value:
    return op.Log(abs(op.Det(x)))


@exports("BatchInv")
def batch_inv(op: OnnxWriter, x: Value) -> Value:
    """Gauss-Jordan elimination, with the largest entry of each column as its pivot."""
    size, rows = int(x.shape[1]), positions(op, x, 1)
    limits.spend(f"inverting a matrix of {size:,} rows", nodes=20 * size)
    identity = op.Equal(rows, positions(op, x, 2)).astype(x.dtype)
    both = op.Concat(x, op.Expand(identity, op.shape(x)), axis=2)
    for k in range(size):
        is_pivot = op.Equal(rows, op.ArgMax(op.Where(rows < k, -1, abs(cut(op, both, 2, k, k + 1))), axis=1))
        pivot = op.ReduceSum(op.Where(is_pivot, both, 0), axes=[1])
        pivot /= cut(op, pivot, 2, k, k + 1)
        both = op.Where(is_pivot, cut(op, both, 1, k, k + 1), both)
        both = op.Where(op.Equal(rows, k), pivot, both - cut(op, both, 2, k, k + 1) * pivot)
    return cut(op, both, 2, size)


@exports("BatchCholesky")
def batch_cholesky(op: OnnxWriter, x: Value, *, upper: bool) -> Value:
    size, rows, columns = int(x.shape[1]), positions(op, x, 1), []
    limits.spend(f"factoring a matrix of {size:,} rows", nodes=10 * size)
    for k in range(size):
        column = cut(op, x, 2, k, k + 1)
        columns.append(op.Where(rows < k, 0, column / op.Sqrt(cut(op, column, 1, k, k + 1))))
        x -= columns[-1] * _transposed(columns[-1], 3)
    lower = op.Concat(*columns, axis=2)
    return _transposed(lower, 3) if upper else lower
