"""Matrix products, and linear algebra. ONNX has no inverse or factorization, so those go a column at a time."""

from netfmt import limits
from netfmt.formats.onnx.exporting.steps import cut, positions, widened
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import always_at_least, is_fixed, size_of
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.variable import Call

_TINY_MATRIX = 8
_LONG_STACK = 256


def _transposed(x: OnnxValue, rank: int) -> OnnxValue:
    return x.transpose([*range(rank - 2), rank - 1, rank - 2])


@exports("BatchMatmul")
def batch_matmul(op: OnnxWriter, a: OnnxValue, b: OnnxValue, *, transpose_a: bool, transpose_b: bool) -> OnnxValue:
    if not transpose_a and _is_stack_of_tiny_products(a, b):
        return _with_stack_last(op, a, b, transpose_b)
    return op.MatMul(_transposed(a, a.ndim) if transpose_a else a, _transposed(b, b.ndim) if transpose_b else b)


def _is_stack_of_tiny_products(a: OnnxValue, b: OnnxValue) -> bool:
    """Rows times small matrices, as in a decoder's attention. ONNX Runtime spends longer between those than on them."""
    count = size_of(a.shape[:-2])
    return (
        a.dtype == FLOAT32
        and a.shape[:-1] == (*b.shape[:-2], 1)
        and all(isinstance(size, int) and 0 < size <= _TINY_MATRIX for size in b.shape[-2:])
        and always_at_least(count, _LONG_STACK)
    )


def _with_stack_last(op: OnnxWriter, row: OnnxValue, matrix: OnnxValue, is_transposed: bool) -> OnnxValue:
    """All products at once, by arithmetic along the stack."""
    count, inner, columns = size_of(row.shape[:-2]), int(row.shape[-1]), op.result_shape[-1]
    row, matrix = (x.reshape((count, size_of(x.shape[-2:]))).transpose([1, 0]) for x in (row, matrix))
    if is_transposed:
        matrix = matrix.reshape((columns, inner, count)).transpose([1, 0, 2])
    products = row.reshape((inner, 1, count)) * matrix.reshape((inner, columns, count))
    total = op.Sum(*op.several("Split", inner, products, split=[1] * inner, axis=0)) if inner > 1 else products
    return total.reshape((columns, count)).transpose([1, 0]).reshape(op.result_shape)


@exports("Einsum", limit="needs opset 12")
def einsum(op: OnnxWriter, *xs: OnnxValue, equation: str) -> OnnxValue:
    return op.Einsum(*xs, equation=equation.replace(" ", ""))


@exports("BatchDet")
def batch_det(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.Det(x)


@exports("BatchLogdet")
def batch_logdet(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.Log(abs(op.Det(x)))


@exports("BatchInv")
def batch_inv(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    """Gauss-Jordan elimination, with the largest entry of each column as its pivot."""
    size, rows = int(x.shape[1]), positions(op, x, 1)
    limits.spend(f"inverting a matrix of {size:,} rows", nodes=20 * size, operations=2 * size**3)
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
def batch_cholesky(op: OnnxWriter, x: OnnxValue, *, upper: bool) -> OnnxValue:
    size, rows, columns = int(x.shape[1]), positions(op, x, 1), []
    limits.spend(f"factoring a matrix of {size:,} rows", nodes=10 * size, operations=size**3)
    for k in range(size):
        column = cut(op, x, 2, k, k + 1)
        columns.append(op.Where(rows < k, 0, column / op.Sqrt(cut(op, column, 1, k, k + 1))))
        x -= columns[-1] * _transposed(columns[-1], 3)
    lower = op.Concat(*columns, axis=2)
    return _transposed(lower, 3) if upper else lower


def _needs_dft(call: Call, opset: int) -> bool:
    """At fixed sizes, the decomposition into matrix products runs in more runtimes."""
    return opset >= 17 and not is_fixed(call.outputs[0].shape[-1 - call.arguments["signal_ndim"] : -1])


def _add_fourier_transform(function_type: str, is_inverse: bool) -> None:
    NATIVE_IF[function_type] = _needs_dft

    @exports(function_type, limit="a free size needs opset 17")
    def transform(op: OnnxWriter, x: OnnxValue, *, signal_ndim: int, normalized: bool) -> OnnxValue:
        sizes = x.shape[-1 - signal_ndim : -1]
        y = widened(x).reshape((size_of(x.shape[: -1 - signal_ndim]), *sizes, 2))
        for axis in range(1, 1 + signal_ndim):
            y = op.DFT(y, axis=axis, inverse=int(is_inverse))
        if normalized:
            root = op.Sqrt(op.constant(size_of(sizes), y.dtype))
            y = y * root if is_inverse else y / root
        return y.reshape(x.shape)


_add_fourier_transform("FFT", is_inverse=False)
_add_fourier_transform("IFFT", is_inverse=True)
