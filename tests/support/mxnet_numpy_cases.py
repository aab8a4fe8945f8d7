"""More rows for the table of mxnet_cases.py: the operators of NumPy mode."""

import numpy as np

from tests.support.mxnet_cases import CASES, HALVES
from tests.support.mxnet_graphs import B, Graph, op, w, x


def case(name, *heads):
    number = sum(key.rpartition(".")[0] == f"numpy_{name}" for key in CASES)
    CASES[f"numpy_{name}.{number}"] = Graph(*heads, numpy_shapes=True)


def each(name, words, *inputs, suffix="", **attributes):
    names = [word if word.startswith("_") else f"_npi_{word}{suffix}" for word in words.split()]
    case(name, *(op(operator, *inputs, name=operator, **attributes) for operator in names))


def variants(operator, inputs, *attribute_sets, **common):
    case(
        operator.rpartition("_np")[2].lstrip("ix").strip("_"),
        *(op(operator, *inputs, **common, **a) for a in attribute_sets),
    )


def ints(*values, dtype="int32"):
    return x(values=values, dtype=dtype)


def bools(*values):
    return x(values=values, dtype="bool")


# Value by value
each("unary", "absolute negative square tanh exp expm1 cbrt reciprocal _npx_relu _npx_sigmoid _np_copy", x(B, 3))
each("unary", "sin cos tan sinh cosh arctan arcsinh degrees radians", x(B, 3))
each("unary", "sqrt log log2 log10 log1p arccosh", x(B, 3, low=1))
each("unary", "arcsin arccos arctanh", x(values=[-0.9, 0, 0.4]))
each("unary", "absolute negative square sign floor sqrt exp bitwise_not logical_not isnan", ints(0, 3, 9))
each("rounding", "ceil floor rint fix trunc sign around logical_not", x(values=HALVES))
variants("_npi_around", [x(values=[1.256, -125.0, 135.0])], {"decimals": 2}, {"decimals": -1})
_special = x(values=[np.nan, np.inf, -np.inf, 0, -2])
each("tests", "isnan isinf isposinf isneginf isfinite nan_to_num", _special)
variants("_npi_nan_to_num", [_special], {"nan": 1, "posinf": 2, "neginf": 3})
_ARITHMETIC = "add subtract multiply true_divide"
_COMPARISONS = "equal not_equal greater greater_equal less less_equal"
each("binary", f"{_ARITHMETIC} mod power hypot copysign arctan2 ldexp", x(B, 1, 3, low=0.1), w(2, 1))
each("binary", _COMPARISONS, x(values=[[0], [1]]), x(values=[1, 0, 2]))
each("binary", f"{_ARITHMETIC} mod power {_COMPARISONS}", ints(7, -7, 2), ints(2, 3, 2))
each("mixed", _ARITHMETIC, ints(7, -7, 2), x(3))
each("mixed", "add subtract multiply", x(3, dtype="float16"), x(3, __dtype__=0))
each("mixed", "multiply add", bools(1, 0, 1), x(B, 3))
each("logic", "bitwise_and bitwise_or bitwise_xor multiply add", bools(1, 0, 1, 0), bools(1, 1, 0, 0))
each("logic", "bitwise_not logical_not _np_sum _np_cumsum mean _np_any _np_all", bools(1, 0, 1))
each("logic", "bitwise_and bitwise_or bitwise_xor", bools(1, 0), suffix="_scalar", scalar=1)
_WITH_SCALAR = f"{_ARITHMETIC} rsubtract rtrue_divide mod rmod power rpower {_COMPARISONS}"
_RARE = "copysign rcopysign arctan2 rarctan2 ldexp rldexp"
each("scalar", f"{_WITH_SCALAR} {_RARE}", x(B, 3, low=0.1), suffix="_scalar", scalar=1.5, is_int=False)
each("scalar", _WITH_SCALAR, ints(7, 1, 2), suffix="_scalar", scalar=2, is_int=True)
each("scalar", _WITH_SCALAR, ints(7, 1, 2), suffix="_scalar", scalar=2.5, is_int=False)
each("scalar", "multiply rsubtract equal", bools(1, 0), suffix="_scalar", scalar=1, is_int=True)
each("where", "where", bools(1, 0, 1), x(B, 1), w(3))
each("where", "where_lscalar where_rscalar", bools(1, 0, 1), x(B, 1), scalar=-1e9)
each("where", "where_scalar2", bools(1, 0, 1), x=2, y=-1)
each("polyval", "polyval", w(3), x(B, 2))

# Reductions
for _name in ("_np_sum", "_np_prod", "_np_max", "_np_min", "_npi_mean", "_npi_var", "_npi_std"):
    variants(_name, [x(B, 3, 2)], {}, {"axis": (1, 2)}, {"axis": -1, "keepdims": True})
variants("_np_sum", [ints(1, 2, 250, dtype="uint8")], {"dtype": "int32"}, {"axis": ()})
variants("_npi_var", [x(B, 3)], {"axis": 1, "ddof": 1})
each("truth", "_np_any _np_all", x(values=[[0, 0.5], [0, 0], [-1, 1]]), axis=1)
for _name in ("_npi_argmax", "_npi_argmin"):
    variants(_name, [x(B, 3)], {}, {"axis": 1}, {"axis": 0, "keepdims": True})
variants("_np_cumsum", [x(B, 3)], {}, {"axis": 0}, {"axis": 1, "dtype": "int32"})
variants("_npi_diff", [x(B, 4)], {}, {"n": 2})
_norms = {"flag": -2}, {"flag": 1, "axis": (1, 2)}, *({"ord": order, "axis": 1, "flag": -1} for order in (0, 1, 2, 3))
variants("_npi_norm", [x(B, 3, 2)], *_norms)
_average = op("_npi_average", x(B, 3), w(3, low=0.1), axis=1, weighted=True, returned=True)
case("average", _average, _average.at(1), op("_npi_average", x(B, 3), weighted=False))

# No axes
_scalar = op("_npi_mean", x(B, 3))
case("scalars", op("_npi_multiply", _scalar, x(2)), op("_npi_exp", _scalar), op("expand_dims", _scalar, axis=0))
case("scalars", op("_npi_add", x(values=2.5), w(values=1.5)), op("_npi_zeros", shape=()))

# Arrays
variants("_np_reshape", [x(B, 4, 3)], {"newshape": (-1, 6)}, {"newshape": -1})
_codes = (-2, -1), (-5, -4), (-2, -6, 2, -1, -3, -2), (-1, 2, 3)
variants("_npx_reshape", [x(B, 4, 1, 3)], *({"newshape": s} for s in _codes), {"newshape": (-1, -2), "reverse": True})
variants("_np_transpose", [x(B, 3, 2)], {}, {"axes": (0, 2, 1)})
variants("_np_squeeze", [x(1, 1)], {}, {"axis": 0})
variants("_np_moveaxis", [x(B, 3, 1, 2)], {"source": (1, -1), "destination": (-1, 0)})
variants("_npi_broadcast_to", [x(2, 1)], {"shape": (2, 2, 3)}, {"shape": (-2, 2)})
for _shape in (2,), (B, 2):
    each("join", "stack concatenate vstack dstack column_stack", x(*_shape), x(*_shape), num_args=2)
    each("ranks", "_np_atleast_1d _np_atleast_2d _np_atleast_3d", x(*_shape), num_args=1)
each("join", "hstack", x(2, 2), x(2, 3), num_args=2)
variants("_npi_concatenate", [x(B, 2), x(B, 3)], {"axis": -1}, num_args=2)
_parts = [op("_npi_hsplit", x(4), indices=(), sections=2), op("_npi_dsplit", x(1, 1, 3), indices=(0, 1), axis=2)]
_parts.append(op("_npi_split", x(B, 5), indices=(), sections=2, axis=1))
case("split", *(part.at(output) for part in _parts for output in (0, 1)))
_elements = op("_npi_split", x(2), indices=(), sections=2, axis=0, squeeze_axis=True)
case("split", _elements, _elements.at(1))
_second_step = op("slice", x(B, "length", 3), begin=(None, 1), end=(None, 2))
case("one_step", op("_npx_reshape", _second_step, newshape=(-2, -3, -4)))
variants("_npi_flip", [x(B, 3)], {"axis": None}, {"axis": 1})
variants("_npi_rot90", [x(2, 3)], *({"k": k, "axes": (0, 1)} for k in (-1, 0, 1, 2)))
variants("_np_roll", [x(2, 3)], {"shift": 1}, {"shift": (-1, 4), "axis": (0, 1)}, {"shift": 3, "axis": 1})
_modes = {"constant_value": 2}, *({"mode": mode} for mode in ("edge", "reflect", "symmetric"))
variants("_npi_pad", [x(2, 3)], *_modes, pad_width=((1, 0), (2, 1)))
variants("_npi_tril", [x(B, 3, 4)], {}, {"k": -1})
each("diagonals", "_np_diag _np_diagflat", x(2, 3), k=1)
each("diagonals", "_np_diag tril", x(3), k=-1)
each("diagonals", "_np_diagonal _np_trace", x(B, 4, 3), offset=-1, axis1=1, axis2=2)

# Products
for _shapes in [(B, 3), (3,)], [(3,), (3,)], [(B, 2, 3), (2, 3, 2)]:
    each("dot", "_np_dot matmul" if len(_shapes[1]) == 1 else "_np_dot", *(x(*shape) for shape in _shapes))
each("matmul", "matmul", x(B, 1, 2, 3), w(2, 3, 2))
each("tensordot", "tensordot", x(B, 3, 4), w(4, 2, 3), a_axes_summed=(1, 2), b_axes_summed=(2, 0))
variants("_npi_tensordot_int_axes", [x(B, 3), w(3, 2)], {"axes": 1}, {"axes": 0})
each("einsum", "einsum", x(B, 2, 3), x(B, 4, 3), subscripts="bik,bjk->bij", num_args=2)
_square = x(values=[[2, 1], [1, 3]])
case("linear_algebra", op("_npi_solve", _square, x(2)), op("_npi_cholesky", _square), op("_npi_det", _square))

# Sources
case(
    "sources",
    op("_npi_arange", start=1, stop=6, step=2, dtype="int64"),
    op("_npi_linspace", start=0, stop=1, num=3, endpoint=False),
    op("_npi_logspace", start=0, stop=2, num=3),
    op("_npi_ones", shape=(1, 2), dtype="int32"),
    op("_npi_eye", N=2, M=3, k=1),
    op("_npi_identity", shape=(2, 2)),
    op("_npi_indices", dimensions=(2, 2)),
    op("_npi_full_like", x(B, 2), fill_value=2.5, dtype="int32"),
    *(op(f"_npi_{name}", M=4) for name in ("hanning", "hamming", "blackman")),
)
