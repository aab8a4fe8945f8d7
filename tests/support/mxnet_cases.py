"""One table of small graphs. tools/recorders/record_mxnet.py stores what real MXNet computes for each."""

import numpy as np

from tests.support.mxnet_graphs import B, Graph, label, op, w, x

HALVES = [-2.5, -1.5, -0.5, -0.25, 0, 0.5, 1, 1.5, 2.5]
CASES = {}


def case(name, *heads):
    """`name` gets a number. The heads are the graph's outputs."""
    number = sum(key.rpartition(".")[0] == name for key in CASES)
    CASES[f"{name}.{number}"] = Graph(*heads)


def single(operator, *inputs, outputs=1, **attributes):
    node = op(operator, *inputs, **attributes)
    case(operator, *(node.at(output) for output in range(outputs)))


def each(name, operators, *inputs, **attributes):
    case(name, *(op(operator, *inputs, name=operator, **attributes) for operator in operators.split()))


def variants(operator, inputs, *attribute_sets, **common):
    case(operator, *(op(operator, *inputs, **common, **attributes) for attributes in attribute_sets))


def batch_norm(data, channels, operator="BatchNorm", **attributes):
    return op(operator, data, w(channels), w(channels), w(channels), w(channels, low=0.1), **attributes)


def dense(data, weight, **attributes):
    return op("FullyConnected", data, weight, num_hidden=weight.node["shape"][0], no_bias=True, **attributes)


def convolved(data, channels):
    return op("Convolution", data, w(4, channels, 3, 3), w(4), kernel=(3, 3), pad=(1, 1), num_filter=4)


def pre_activation_block(data):
    branch = convolved(op("Activation", data, act_type="relu"), 4)
    return op("elemwise_add", data, convolved(op("Activation", branch, act_type="relu"), 4))


def rnn(mode, layers, directions, states, data=None, **attributes):
    gates = {"lstm": 4, "gru": 3}.get(mode, 1)
    size = directions * gates * 2 * (3 + (layers - 1) * directions * 2 + layers * 4)
    attributes |= {"state_size": 2, "num_layers": layers, "bidirectional": directions == 2}
    return op("RNN", data or x(4, B, 3), w(size), *states, mode=mode, **attributes)


# Value by value
each("unary", "abs negative square relu sigmoid tanh softsign erf exp expm1 cbrt rcbrt reciprocal", x(B, 5))
each("unary", "sin cos tan sinh cosh arctan arcsinh degrees radians _contrib_div_sqrt_dim", x(B, 5))
each("unary", "sqrt rsqrt log log2 log10 log1p arccosh", x(B, 5, low=1))
each("unary", "arcsin arccos arctanh", x(values=[-0.9, 0, 0.4]))
each("rounding", "ceil floor round rint fix trunc sign logical_not", x(values=HALVES))
_WORDS = "mod maximum minimum hypot equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or"
_WORDS = f"{_WORDS} logical_xor".split()
_ARITHMETIC = ["add", "sub", "mul"]
each("same_shape", " ".join(f"_{word}" for word in _WORDS), x(values=HALVES), x(values=HALVES[::-1]))
each("same_shape", "elemwise_add elemwise_sub elemwise_mul elemwise_div _power", x(B, 3, low=0.1), x(B, 3))
each(
    "broadcast",
    " ".join(f"broadcast_{word}" for word in _WORDS + _ARITHMETIC),
    x(9, 1, values=HALVES),
    w(values=HALVES),
)
each("broadcast", "broadcast_div broadcast_power", x(B, 1, 3, low=0.1), w(4, 1))
each("scalar", " ".join(f"_{word}_scalar" for word in _WORDS), x(values=HALVES), scalar=-1.5)
each(
    "scalar",
    " ".join(f"_{w}_scalar" for w in ["plus", "minus", "rminus", "mul", "div", "rdiv", "rmod", "power", "rpower"]),
    x(B, 3, low=0.1),
    scalar=1.5,
)
each("old_spelling", "_PlusScalar _RMinusScalar _GreaterEqualScalar _NotEqualScalar _RPowerScalar", x(B, 3), scalar=0.5)
each("old_spelling", "_Plus _minus _Mul _Div _Maximum _Greater_Equal broadcast_plus", x(B, 3), x(B, 3))
case("exact_division", op("floor", op("_div_scalar", x(values=[41, 82, 47, 49, 98, 55]), scalar=41)))
each(
    "integer",
    "_mul_scalar _div_scalar _plus_scalar _greater_equal_scalar",
    op("Cast", x(values=[-7.9, 7, 2]), dtype="int32"),
    scalar=2.5,
)
variants(
    "Cast", [x(values=[-1.5, 0, 0.5, 300.7])], *({"dtype": dtype} for dtype in ("int32", "int64", "uint8", "int8"))
)
single("add_n", x(B, 3), x(B, 3), x(B, 3), num_args=3)
single("clip", x(B, 5), a_min=-0.5, a_max=1)
single("smooth_l1", x(B, 9), scalar=1.2)
single("hard_sigmoid", x(B, 5), alpha=0.7, beta=0.3)
single("where", x(values=[1, 0, -2]), x(3, 3), x(3, 3))
variants("Activation", [x(values=[-200, -1, 0.5, 200])], {"act_type": "softrelu"}, {"act_type": "relu"})
variants("LeakyReLU", [x(B, 6)], {}, *({"act_type": kind} for kind in ("elu", "selu", "gelu", "rrelu")))
case("prelu_with_width_equal_to_channels", op("LeakyReLU", x(B, 3, 2, 3), w(3), act_type="prelu"))
single("LeakyReLU", x(B, 4), w(4), act_type="prelu")

# Heads
variants("softmax", [x(B, 3, 4)], {}, {"axis": 1, "temperature": 2.5}, {"temperature": None})
single("softmax", x(3, 4), op("Cast", x(values=[1, 0, 4]), dtype="int32"), use_length=True)
each("softmax_kin", "softmin log_softmax", x(B, 3, 4), axis=1)
variants("SoftmaxActivation", [x(B, 3, 2, 2)], {}, {"mode": "channel"})
variants("SoftmaxOutput", [x(B, 3, 4), label("a")], {"multi_output": True, "use_ignore": True})
variants("SoftmaxOutput", [x(B, 3, 4), label("a")], {"preserve_shape": True})
single("Softmax", x(B, 5), label("target"), grad_scale=2)
each("regression", "LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput", x(B, 3), label("truth"))
single("SVMOutput", x(B, 3), label("truth"), margin=2)
each("identity", "MakeLoss make_loss BlockGrad identity Dropout", x(B, 3))

# Layers
single("FullyConnected", x(B, 2, 3), w(4, 6), w(4), num_hidden=4)
single("FullyConnected", x(B, 2, 3), w(4, 3), num_hidden=4, flatten=False, no_bias=True)
_tied = w(5, 3, name="tied")
case("tied_weights", dense(op("Embedding", x(B, values=[4, 1]), _tied, input_dim=5, output_dim=3), _tied))
_conv = {"kernel": (3, 2), "num_filter": 4, "num_group": 2}
variants(
    "Convolution",
    [x(B, 2, 6, 5), w(4, 1, 3, 2), w(4)],
    {},
    {"stride": (2, 1), "pad": (1, 2), "dilate": (1, 2)},
    **_conv,
)
single("Convolution", x(B, 2, 7), w(3, 2, 3), kernel="(3L,)", stride="[2]", num_filter=3, no_bias="TRUE")
single("Convolution_v1", x(B, 1, 3, 3), w(1, 1, 2, 2), kernel="(2,2)", num_filter=1, no_bias=1, workspace=256)
variants(
    "Deconvolution",
    [x(B, 2, 3, 3), w(2, 2, 3, 2)],
    {"pad": (1, 1), "adj": (1, 0)},
    {"target_shape": (6, 5)},
    {"target_shape": (0, 0)},
    stride=(2, 2),
    **_conv,
)
for _type in ("max", "avg", "sum"):
    _settings = {}, {"pooling_convention": "full"}, {"pad": (1, 1), "pooling_convention": "full"}, {"global_pool": True}
    variants("Pooling", [x(B, 2, 6, 5)], *_settings, kernel=(3, 2), stride=(2, 2), pool_type=_type)
variants(
    "Pooling",
    [x(B, 1, 6, 6)],
    {},
    {"pooling_convention": "full"},
    kernel=(3, 3),
    stride=(2, 2),
    pad=(1, 1),
    pool_type="avg",
    count_include_pad=False,
)
variants("Pooling", [x(B, 1, 4, 4)], *({"p_value": p} for p in (1, 2, 3)), kernel=(2, 2), pool_type="lp")
variants(
    "Pooling",
    [x(B, 2, 5)],
    {"pooling_convention": "same", "pad": (0, 0, 0)},
    {"global_pool": True},
    kernel=(2,),
    stride=(2,),
)
single("Pooling", x(B, 4, 4, 3), kernel=(2, 2), layout="NHWC")
single("Pooling", x(B, 2, 2, 3, 3), global_pool=True, pool_type="avg")
single("Pooling", x(B, 1, 4, 5), kernel=(1, 1), stride=(2, 2), pooling_convention="full")
single("Pooling_v1", x(B, 1, 4, 4), kernel=(2, 2), stride=(2, 2))

_residuals = pre_activation_block(pre_activation_block(convolved(x(B, 2, 2, 2), 2)))
case("pre_activation_residuals", convolved(op("Activation", _residuals, act_type="relu"), 4))

# Normalization
case("batch_norm_with_fixed_gamma", batch_norm(x(B, 3, 2, 2), 3))
case("BatchNorm", batch_norm(x(B, 2, 3), 3, fix_gamma=False, axis=-1, eps=0.1))
case("BatchNorm", batch_norm(x(B, 3), 3, fix_gamma=False, use_global_stats=True))
case("BatchNorm", batch_norm(x(B, 3, 2, 2), 3, "_contrib_SyncBatchNorm", fix_gamma=False, key="a"))
single("InstanceNorm", x(B, 3, 4), w(3), w(3))
variants("LayerNorm", [x(B, 3, 3), w(3), w(3)], {}, {"axis": 1, "eps": 0.1})
single("GroupNorm", x(B, 4, 2, 2), w(2), w(2), num_groups=2)
variants("L2Normalization", [x(B, 3, 2, 2)], {}, {"mode": "channel", "eps": 0.5}, {"mode": "spatial"})
variants("LRN", [x(B, 5, 2, 2)], {"nsize": 3, "alpha": 0.5}, {"nsize": 5, "alpha": 0.3, "beta": 0.6, "knorm": 1})

# Matrices
variants("dot", [x(3, 2, 3), w(3, 4, 3)], {}, {"transpose_a": True}, {"transpose_b": True})
single("dot", x(3), x(3))
variants("batch_dot", [x(B, 3, 3), x(B, 3, 3)], {}, {"transpose_a": True}, {"transpose_b": True})
single("_linalg_gemm2", x(B, 2, 3, 4), x(B, 2, 1, 4), transpose_b=True, alpha=0.5)
single("linalg_gemm", x(2, 3), w(3, 4), w(2, 4), alpha=2, beta=0.5)
_square = x(1, 2, 2, values=[2, 1, 1, 3])
each("linear_algebra", "_linalg_det _linalg_inverse _linalg_potrf", _square)
single("_linalg_slogdet", x(1, 2, 2, values=[1, 4, 2, 3]), outputs=2)
_packed = x(3, B, 12)
_scores = op("_contrib_interleaved_matmul_selfatt_qk", _packed, heads=2)
case("attention", _scores, op("_contrib_interleaved_matmul_selfatt_valatt", _packed, _scores, heads=2))

# Shapes
_codes = (0, -1), (-1, 0), (-3, -2), (0, -4, -1, 2, 0), (-4, -1, 1, -2), (-1, 2, 0), (0, 2, -1), -1
variants("Reshape", [x(B, 4, 3)], *({"shape": shape} for shape in _codes), {"shape": (-1, 0), "reverse": True})
variants("Reshape", [x(B, 4, 3)], {"target_shape": (0, 6)}, {"target_shape": (1, 2, 0), "keep_highest": True})
variants("reshape_like", [x(B, 6), x(B, 3, 2)], {}, {"lhs_begin": -1, "rhs_begin": 1, "rhs_end": None})
each("layout", "Flatten transpose zeros_like ones_like", x(B, 3, 1, 2))
each("typed_like", "zeros_like ones_like", x(B, 3), dtype="int32")
each("size", "shape_array size_array", x(3, 2))
each("size", "shape_array size_array", x(B, 3))
single("squeeze", x(1, 1))
variants("squeeze", [x(1, 3, 1)], {}, {"axis": -1})
single("expand_dims", x(B, 3), axis=-2)
single("SwapAxis", x(B, 3, 2), dim1=0, dim2=2)
each("blocks", "depth_to_space space_to_depth", x(B, 8, 2, 2), block_size=2)
each("join", "Concat stack", x(B, 3), x(B, 3), num_args=2)
single("SliceChannel", x(B, 3, 2), num_outputs=3, squeeze_axis=1, outputs=3)
single("split", x(B, 4), num_outputs=1)
single("_split_v2", x(B, 5), indices=(0, 1, 4), outputs=3)
variants(
    "slice",
    [x(B, 5, 4)],
    {"begin": (None, -2), "end": (None, 99)},
    {"begin": (None, 3, None), "end": (None, 0, None), "step": (None, -2, -1)},
)
single("slice_axis", x(B, 5), axis=-1, begin=-3, end=None)
variants("slice_like", [x(B, 4, 4), x(B, 2, 3)], {}, {"axes": (-1,)})
variants("Crop", [x(B, 1, 6, 5), x(B, 1, 3, 2)], {"offset": (1, 2)}, {"center_crop": True}, num_args=2)
single("Crop", x(B, 1, 4, 4), h_w=(2, 3), num_args=1)
variants(
    "Pad",
    [x(B, 1, 3, 3)],
    {"mode": "edge"},
    {"mode": "reflect"},
    {"mode": "constant", "constant_value": 2},
    pad_width=(0, 0, 0, 0, 1, 0, 2, 1),
)
single("flip", x(B, 2, 3), axis=(1, 2))
variants("tile", [x(B, 2)], {"reps": (2,)}, {"reps": (2, 1, 2)})
variants("repeat", [x(B, 3)], {}, {"axis": 0}, {"axis": -1}, repeats=2)
single("broadcast_to", x(B, 1), shape=(0, 3))
single("broadcast_axis", x(B, 1, 1), axis=(1, 2), size=(2, 3))
variants("broadcast_like", [w(1, 3), x(B, 3)], {}, {"lhs_axes": (0,), "rhs_axes": (1,)})

# Sources
variants("_arange", [], {"start": 4}, {"start": 1, "stop": 2.2, "step": 0.5, "repeat": 2})
variants("_contrib_arange_like", [x(B, 3)], {}, {"axis": 0}, {"axis": 1, "start": 2, "step": 0.5, "repeat": 2})
case("filled", op("broadcast_mul", op("_ones", shape=(1, 3)), op("_full", shape=(2, 1), value=2.5)))

# Reductions
_axes = {}, {"axis": (1, 2)}, {"axis": 0, "exclude": True, "keepdims": True}, {"axis": -1}, {"axis": ()}
for _name in ("sum", "mean", "prod", "max", "min", "nansum", "nanprod"):
    variants(_name, [x(B, 3, 2)], *_axes)
case("max_of_huge_values", op("max", x(values=[[-3e18, -1e18]]), axis=1))
variants("norm", [x(B, 3)], {}, {"ord": 1, "axis": 1, "keepdims": True})
_ties = x(B, 4, values=[1, 3, 3, 0, 2, 2, 0, 0])
each("positions", "argmax argmin argsort sort", _ties, axis=1)
each("positions", "argmax argmin argsort sort", x(2, 3), axis=None)
single("argmax_channel", x(B, 3))
variants("topk", [x(B, 4, 3)], {}, {"ret_typ": "value", "is_ascend": True}, {"ret_typ": "mask", "axis": 1}, k=2)
single("topk", x(B, 4), ret_typ="both", k=0, outputs=2)

# Indices
_stray = [-1, 1.7, 9, -1.7]
single("Embedding", x(B, 2, values=_stray), w(4, 3), input_dim=4, output_dim=3)
variants("take", [x(3, 4), x(B, 2, values=_stray)], {}, {"axis": 1, "mode": "wrap"})
variants("pick", [x(4, 3), x(values=_stray)], {}, {"axis": 1, "mode": "wrap", "keepdims": True})
single("batch_take", x(B, 3), op("Cast", x(B, values=[2, 0]), dtype="int32"))
single("gather_nd", x(3, 4, 2), x(values=[[-1, 1.7], [0, -1]]))
single("one_hot", x(B, 2, values=[-1, -0.5, 1.7, 3]), depth=3, on_value=0.9, off_value=0.1)
_SEQUENCES = "SequenceMask SequenceLast SequenceReverse"
each("sequences", _SEQUENCES, x(4, B, 2))
each("sequences", _SEQUENCES, x(4, B, 2), x(B, values=[3, 1]), use_sequence_length=True)
each("sequences", "SequenceMask SequenceLast", x(B, 4, 2), x(B, values=[3, 1]), use_sequence_length=True, axis=1)

# Recurrent layers
_lstm = rnn("lstm", 2, 2, [x(4, B, 2), x(4, B, 2)], state_outputs=True, p=0.5)
case("RNN", _lstm, _lstm.at(1), _lstm.at(2))
_gru = rnn("gru", 2, 1, [op("_zeros", shape=(2, 0, 2))], state_outputs=True)
case("RNN", _gru, _gru.at(1))
case("RNN", rnn("rnn_relu", 1, 2, [op("_zeros", shape=(2, 0, 2))], op("SwapAxis", x(B, 4, 3), dim2=1)))
case("RNN", rnn("rnn_tanh", 1, 1, [x(1, B, 2)]))
_parts = [op("Reshape", w(*shape), shape=-1) for shape in ((6, 3), (6, 2), (6,), (6,))]
_flat = op("_rnn_param_concat", *_parts, dim=0, num_args=4)
case(
    "rnn_of_gluon", op("RNN", x(4, B, 3), _flat, op("_zeros", shape=(1, 0, 2)), mode="gru", state_size=2, num_layers=1)
)
_state = op("_zeros", shape=(0, 3))
_cell = op("tanh", op("elemwise_add", dense(_state, w(3, 3)), dense(x(B, 2), w(3, 2))))
case("cell_from_zeros", op("Concat", _state, _cell, num_args=2))
_unsized, _peer = op("_zeros", shape=(0, 0)), x(B, 3)
case("zoneout", op("where", op("Dropout", op("ones_like", _peer)), _peer, _unsized), op("cos", _unsized))
_ones = op("_ones", shape=(0, 3))
_counted = op("sum", op("broadcast_mul", _ones, w(1, 3)), axis=0)
case("size_told_late", op("negative", _counted), op("elemwise_add", _ones, x(5, 3)))

# Images
single("UpSampling", x(B, 1, 2, 3), scale=3, sample_type="nearest", num_args=1)
variants(
    "UpSampling",
    [x(B, 1, 3, 3), x(B, 1, 2, 2)],
    {},
    {"multi_input_mode": "sum"},
    scale=2,
    sample_type="nearest",
    num_args=2,
)
case(
    "bilinear_upsampling",
    op("UpSampling", x(B, 2, 2, 3), w(2, 1, 4, 4), scale=2, sample_type="bilinear", num_filter=2, num_args=2),
)
case(
    "bilinear_upsampling",
    op("UpSampling", x(B, 2, 2, 2), w(2, 1, 5, 5), scale=3, sample_type="bilinear", num_filter=2, num_args=2),
)
_scales = {"scale_height": 1.5, "scale_width": 0.7}
_sizes = {"height": 7, "width": 1}, {"height": 3, "width": 8, "align_corners": False}, _scales
_modes = {"mode": "odd_scale", **_scales}, {"mode": "to_even_up"}, {"mode": "to_odd_down"}
variants("_contrib_BilinearResize2D", [x(B, 1, 4, 5)], *_sizes, *_modes)
single("_contrib_BilinearResize2D", x(B, 1, 2, 2), x(B, 1, 3, 4), mode="like")
variants(
    "_contrib_AdaptiveAvgPooling2D",
    [x(B, 1, 4, 6)],
    {},
    {"output_size": 2},
    {"output_size": (3, 4)},
    {"output_size": 7},
)
single("BilinearSampler", x(B, 2, 3, 4), x(B, 2, 2, 3))
single("GridGenerator", x(B, 6), transform_type="affine", target_shape=(2, 3))
single(
    "SpatialTransformer",
    x(B, 1, 4, 4),
    x(B, 6, low=0),
    transform_type="affine",
    sampler_type="bilinear",
    target_shape=(3, 2),
)

_input = x(B, 3)
case("two_nodes_with_one_name", op("elemwise_sub", op("exp", _input, name="fwd"), op("tanh", _input, name="fwd")))
each("identity", "IdentityAttachKLSparseReg", x(B, 3, low=1), w(3))
case("identity", op("cast_storage", x(2, 3), stype="default"), op("amp_cast", x(B, 3), dtype="float32"))
single("amp_multicast", x(B, 3), x(B, 2), num_outputs=2, outputs=2)

# Integers, bools and other floats
_ints = x(values=[-7, 7, 2, 0], dtype="int32")
_SCALAR_FORMS = "_plus_scalar _rminus_scalar _mul_scalar _div_scalar _mod_scalar _maximum_scalar _greater_scalar"
each("promotion", _SCALAR_FORMS, _ints, scalar=2.5, is_int=False)
each("promotion", _SCALAR_FORMS, op("Cast", x(values=[0, 0.5]), dtype="bool"), scalar=3)
each("integer", "abs negative square relu sign sqrt floor _np_cumsum", x(values=[0, 7, 26], dtype="int64"))
each("wide_integer", "abs ceil floor round trunc sqrt", x(values=[2**24 + 1, 4097**2 - 1], dtype="int32"))
each("integer", "sum mean max min prod argmax argsort sort", x(values=[[-7, 2], [4, 3]], dtype="int32"), axis=0)
_divisors = x(values=[2, -2, 0, 5], dtype="int32")
each("integer", "_mod _maximum _greater elemwise_mul _logical_and", _ints, _divisors)
each("integer", "elemwise_div _power", _ints, x(values=[2, 3, 1, 5], dtype="int32"))
each("integer", "_plus_scalar _rminus_scalar _mul_scalar", x(values=[3, 200], dtype="uint8"), scalar=100)
case("integer", op("clip", _ints, a_min=-1.5, a_max=2.5), op("one_hot", _ints, depth=3, on_value=4, dtype="int32"))
_ids = x(values=[123456789, -123456789, 2**31 - 1], dtype="int32")
case(
    "wide_integers",
    op("_mod_scalar", _ids, scalar=100),
    op("take", w(7), _ids, mode="wrap"),
    op("elemwise_mul", _ids, _ids),
)
case("wide_integers", op("_minus_scalar", x(values=[1_700_000_000_123], dtype="int64"), scalar=1_700_000_000_000))
case(
    "wide_floats",
    op("_mul_scalar", op("_minus_scalar", x(values=[1e10 + 0.1], dtype="float64"), scalar=1e10), scalar=0.1),
)
variants("_arange", [], {"start": 0, "stop": 5, "step": 1.5}, {"start": 2.7, "stop": -2, "step": -1.2}, dtype="int32")
variants("_contrib_arange_like", [_ints], {"start": 1.5, "step": 2.5}, {"repeat": 2})
variants("topk", [x(B, 4)], {"dtype": "int32"}, {"dtype": "int64"}, k=2)
_half = op("Cast", x(B, 2, 2, 2), dtype="float16")
case("half", batch_norm(_half, 2), op("softmax", _half, dtype="float32"), op("amp_cast", _half, dtype="float32"))
_widened = op("amp_multicast", _half, x(B, 2), num_outputs=2)
case("half", _widened, _widened.at(1))

# Large, tiny and non-finite values
_EXTREMES = [-1e30, -100, -1e-10, 0, 1e-30, 1e-5, 100, 1e30]
each(
    "extreme", "expm1 sigmoid tanh softsign erf arcsinh arctan cbrt rcbrt rint round fix smooth_l1", x(values=_EXTREMES)
)
each("extreme", "log1p sqrt rsqrt log2 reciprocal", x(values=[-2, -1, -1e-10, 0, 1e-10, 1e30]))
each("extreme", "_hypot _mod _maximum", x(values=_EXTREMES), x(values=[1e30, 3, 0, 0, 1e-30, -3, -1e30, 7]))
variants("LeakyReLU", [x(values=_EXTREMES)], {}, *({"act_type": kind} for kind in ("elu", "selu", "gelu")))
variants("Activation", [x(values=[-1e30, -20, 0, 30, 1e30])], {"act_type": "softrelu"})
_odd = x(values=[np.nan, np.inf, -np.inf, -1])
each("non_finite", "sign abs rint trunc logical_not expm1 log1p sigmoid cbrt smooth_l1 hard_sigmoid", _odd)
each("non_finite", "_maximum_scalar _minimum_scalar _mul_scalar _not_equal_scalar _hypot_scalar", _odd, scalar=0)
case(
    "non_finite",
    op("clip", _odd, a_min=0, a_max=6),
    op("nansum", x(values=[np.nan, 2])),
    op("one_hot", x(values=[1e9]), depth=2),
)
case("tiny", op("norm", x(values=[[3e30, 4e30], [3e-30, 4e-30], [0, 0]]), axis=1))
each("tiny", "log1p expm1", x(values=[-1e-10, 1e-30, 1e-5, 0.02]))
each("tiny", "_hypot", x(values=[3e-30]), x(values=[4e-30]))
each("masked", "softmax log_softmax", x(values=[[-np.inf, 0, 1], [1e30, 1e30, 0]]))
single("_linalg_slogdet", x(values=[np.eye(3)[[1, 0, 2]] * 1e20, np.eye(3) * -1e-20, np.ones((3, 3))]), outputs=2)
single("_linalg_slogdet", x(B, 4, 4), outputs=2)
_one_nan = np.where(np.arange(25) == 0, np.nan, np.arange(25))
case("one_nan", op("_contrib_AdaptiveAvgPooling2D", x(1, 1, 5, 5, values=_one_nan), output_size=3))
each("non_finite", "gamma gammaln", x(values=[-1, -2, -np.inf, -2.5]))
each("gamma", "gamma gammaln", x(values=[-2.5, -0.3, 1e-6, 0.5, 1, 3.9, 4, 20]))

# Older forms
_negative = op("_minus_scalar", x(B, 1, 4, 5), scalar=3)
for _type in ("max", "avg", "sum"):
    _settings = {"pad": (1, 1)}, {"pooling_convention": "full"}, {"global_pool": True, "pad": (1, 1)}
    variants("Pooling_v1", [_negative], *_settings, kernel=(3, 2), stride=(2, 2), pool_type=_type)

# Rarer operators
each("identity", "_contrib_gradientmultiplier", x(B, 3))
single("_identity_with_attr_like_rhs", x(B, 3), x(B, 3))
each("straight_through", "_contrib_round_ste _contrib_sign_ste", x(values=HALVES))
single("_contrib_quadratic", x(B, 3), a=1, b=2, c=3)
single("moments", x(B, 3, 2), axes=(1,), outputs=2)
single("softmax_cross_entropy", x(2, 3), x(values=[2, 0]))
case("BatchNorm", batch_norm(x(B, 3, 2, 2), 3, "_contrib_BatchNormWithReLU", fix_gamma=False))
single("scatter_nd", x(2, 3), w(values=[[2, 0]]), shape=(4, 3))
single("_contrib_index_copy", x(4, 2), w(values=[3, 1]), x(2, 2))
variants("_contrib_index_array", [x(2, 3)], {}, {"axes": (-1,)})
single("_ravel_multi_index", x(values=[[1, 2], [0, 3]]), shape=(3, 4))
single("_unravel_index", x(values=[11, 4]), shape=(3, 4))
variants("diag", [x(3, 4)], {}, {"k": 2})
single("_eye", N=2, M=3, k=1)
single("khatri_rao", x(2, 3), x(4, 3), num_args=2)
_triangular = x(B, 3, 3, low=0.5)
each("triangular", "_linalg_sumlogdiag _linalg_extractdiag _linalg_potri _linalg_syrk", _triangular)
single("_linalg_makediag", x(B, 2), offset=1)
for _name in ("_linalg_trmm", "_linalg_trsm"):
    _sides = {}, {"transpose": True, "alpha": 2}, {"rightside": True, "lower": False}
    variants(_name, [_triangular, x(B, 3, 3)], *_sides)
single("GridGenerator", x(B, 2, 2, 3), transform_type="warp")
for _directions in 1, 2:
    _size = _directions * (12 * (3 + 2 * _directions + 2 * 4) + 2 * 6)
    _states = x(2 * _directions, B, 2), x(2 * _directions, B, 3)
    _settings = {"state_size": 3, "projection_size": 2, "num_layers": 2, "bidirectional": _directions == 2}
    single("RNN", x(4, B, 3), w(_size), *_states, mode="lstm", state_outputs=True, outputs=3, **_settings)
each("erfinv", "erfinv", x(values=[-1, -0.9999, -0.5, 0, 1e-6, 0.99, 1, 2]))
_part = {"begin": (None, 3, 1), "end": (None, 0, 2), "step": (None, -2, None)}
case(
    "assigned",
    op("_slice_assign", x(B, 4, 2), x(B, 2, 1), **_part),
    op("_slice_assign_scalar", x(B, 4, 2), scalar=7, **_part),
)
single("im2col", x(B, 2, 4, 3), kernel=(2, 2), stride=(2, 1), dilate=(1, 2), pad=(1, 0))
_flows = (
    {"pad_size": 1},
    {"kernel_size": 3, "max_displacement": 3, "stride1": 2, "stride2": 2, "pad_size": 3, "is_multiply": False},
)
variants("Correlation", [x(1, 2, 4, 5), x(1, 2, 4, 5)], *_flows)
single("CTCLoss", x(4, 4, 3), x(values=[[1, 2, 0], [2, 2, 0], [0, 0, 0], [1, 1, 1]]))
single("CTCLoss", x("length", B, 3), x(B, 2, values=[1, 0, 0, -1]), blank_label="last")
_given = {"use_data_lengths": True, "use_label_lengths": True}
single("CTCLoss", x(4, B, 3), x(B, 2, values=[1, 2, 2, 1]), x(B, values=[4, 2]), x(B, values=[2, 1]), **_given)

# Transforms of images
_pixels = x(B, 4, 6, 3, values=np.arange(144) * 7 % 256, dtype="uint8")
case("image", op("_image_normalize", op("_image_to_tensor", _pixels), mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4)))
each("image", "_image_flip_left_right _image_flip_top_bottom _image_to_tensor", x(2, 4, 1))
case("image", op("_image_crop", _pixels, x=1, y=2, width=3, height=2), op("_image_resize", _pixels, size=3, interp=0))
_resizings = {"size": (7, 3)}, {"size": 3, "keep_ratio": True}, {"size": 5, "interp": 2}, {"size": 2, "interp": 3}
variants("_image_resize", [x(4, 6, 1)], *_resizings)
case("cubic_shrinking", op("_image_resize", x(B, 7, 9, 3), size=(4, 5), interp=2))

# Free sizes. Each of these is also recorded at other sizes.
_map = x(B, 1, "height", "width")
for _type in ("max", "avg", "sum"):
    _settings = {"pooling_convention": "full"}, {"pad": (1, 1), "pooling_convention": "full"}, {"global_pool": True}
    variants("Pooling", [_map], *_settings, kernel=(3, 3), stride=(2, 2), pool_type=_type)
    variants("Pooling_v1", [_map], *_settings[:2], kernel=(3, 3), stride=(2, 2), pool_type=_type)
single("Pooling", x(B, 1, "length"), kernel=(3,), stride=(2,), pooling_convention="same", pad=(0, 0, 0))
variants("_contrib_AdaptiveAvgPooling2D", [_map], {}, {"output_size": (2, 3)}, {"output_size": (7, 1)})
_sizes = {"height": 3, "width": 4}, {"scale_height": 0.5, "scale_width": 1.25, "align_corners": False}
variants("_contrib_BilinearResize2D", [_map], *_sizes, {"mode": "to_even_up"}, {"mode": "odd_scale", **_sizes[1]})
_halved = op("Convolution", _map, w(1, 1, 3, 3), kernel=(3, 3), pad=(1, 1), stride=(2, 2), num_filter=1, no_bias=True)
_doubled = op("UpSampling", _halved, scale=2, sample_type="nearest", num_args=1)
case("pyramid", op("elemwise_add", op("slice_like", _doubled, _map, axes=(2, 3)), _map))
case("pyramid", op("_contrib_BilinearResize2D", _halved, _map, mode="like"))
_grown = op("Deconvolution", _halved, w(1, 1, 4, 4), kernel=(4, 4), stride=(2, 2), num_filter=1)
variants("Crop", [_grown, _map], {"offset": (1, 1)}, {"center_crop": True}, num_args=2)
case("table_of_anchors", op("slice_like", w(1, 1, 9, 9), _map, axes=(2, 3)))
variants("Reshape", [_map], {"shape": (0, -1)}, {"shape": (-3, -2)}, {"shape": (0, 0, -3)})
case("free_shapes", op("reshape_like", op("Flatten", _map), _map), op("shape_array", _map), op("size_array", _map))
variants("slice_axis", [_map], {"begin": 1, "end": 3}, {"begin": -2, "end": None}, {"begin": 1, "end": -1}, axis=2)
variants("_image_resize", [x(B, "height", "width", 1)], {"size": (3, 2)}, {"size": 3, "keep_ratio": True})
_steps, _lengths = x("length", B, 3), x(B, values=[3, 1])
each("sequences", _SEQUENCES, _steps, _lengths, use_sequence_length=True)
case("positions", op("take", w(9, 2), op("_contrib_arange_like", _steps, axis=0)), op("take", _steps, w(values=[1, 5])))
case("RNN", rnn("lstm", 1, 2, [op("_zeros", shape=(2, 0, 2))] * 2, _steps))
_packed, _memory = x("length", B, 6), x("width", B, 4)
_scores = op("_contrib_interleaved_matmul_selfatt_qk", _packed, heads=1)
case("attention", op("_contrib_interleaved_matmul_selfatt_valatt", _packed, op("softmax", _scores), heads=1))
_scores = op("_contrib_interleaved_matmul_encdec_qk", x("length", B, 2), _memory, heads=2)
case("attention", op("_contrib_interleaved_matmul_encdec_valatt", _memory, _scores, heads=2))
each("along_a_free_axis", "sort argsort argmax mean softmax", x(B, "length"), axis=1)
