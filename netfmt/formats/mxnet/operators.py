"""What a reader has to know of MXNet's operators before any conversion: spellings, weights and output names."""

import re

_SPELLINGS = {
    "BatchNorm": "BatchNorm_v1 CuDNNBatchNorm",
    "BlockGrad": "stop_gradient",
    "CTCLoss": "ctc_loss _contrib_CTCLoss _contrib_ctc_loss",
    "Cast": "cast",
    "Concat": "concat",
    "Convolution": "Convolution_v1",
    "Embedding": "_contrib_SparseEmbedding",
    "Flatten": "flatten _npx_batch_flatten",
    "Pad": "pad",
    "Reshape": "reshape",
    "SliceChannel": "split",
    "SoftmaxOutput": "Softmax",
    "SwapAxis": "swapaxes _npi_swapaxes",
    "_contrib_box_nms": "_contrib_box_non_maximum_suppression",
    "_copy": "identity",
    "_zeros": "_zeros_without_dtype",
    "add_n": "ElementWiseSum",
    "broadcast_add": "broadcast_plus",
    "broadcast_axis": "broadcast_axes",
    "broadcast_sub": "broadcast_minus",
    "elemwise_add": "_Plus _plus _add _grad_add",
    "elemwise_div": "_Div _div",
    "elemwise_mul": "_Mul _mul",
    "elemwise_sub": "_Minus _minus _sub",
    "max": "max_axis",
    "min": "min_axis",
    "pick": "choose_element_0index",
    "reverse": "flip",
    "slice": "crop",
    "sum": "sum_axis",
    "_linalg_det": "_npi_det",
    "_linalg_inverse": "_npi_inv",
    "_linalg_slogdet": "_npi_slogdet",
    "_np_cumsum": "cumsum",
    "gamma": "_npx_gamma",
    "_npi_absolute": "_npi_abs",
    "_npi_broadcast_to": "_np_broadcast_to",
    "_npx_reshape": "_npi_reshape",
    "_random_normal": "normal",
    "_random_uniform": "uniform",
    "_split_v2": "_npi_split",
    "broadcast_maximum": "_npi_maximum",
    "broadcast_minimum": "_npi_minimum",
    "ones_like": "_np_ones_like",
    "zeros_like": "_np_zeros_like",
}
_CAPITALIZED = """
    _Maximum _Minimum _Power _Mod _Hypot _Equal _Not_Equal _Greater _Greater_Equal _Lesser _Lesser_Equal
    _Logical_And _Logical_Or _Logical_Xor _Plus _Minus _RMinus _Mul _Div _RDiv _RMod _RPower
""".split()  # noqa: SIM905
_ONCE_WITHOUT_PREFIX = """
    MultiBoxPrior MultiBoxDetection MultiBoxTarget Proposal MultiProposal PSROIPooling DeformableConvolution ROIAlign
""".split()  # noqa: SIM905
# NumPy mode has these under a prefix, in lower case. MXNet itself saves them by the names here.
_SHARED_WITH_NUMPY_MODE = """
    Activation BatchNorm Cast Convolution Deconvolution Dropout Embedding FullyConnected LayerNorm LeakyReLU Pooling RNN
    ROIPooling SequenceMask argsort batch_dot clip erf expand_dims gammaln gather_nd log_softmax one_hot
    pick reshape_like shape_array slice smooth_l1 softmax sort take tile topk
    _full _hypot_scalar _linspace _maximum_scalar _minimum_scalar _rnn_param_concat
""".split()  # noqa: SIM905
# MXNet 2 moved these from _np_ to _npi_.
_MOVED_IN_2 = """
    all any atleast_1d atleast_2d atleast_3d copy cumsum diag diagflat diagonal dot max min moveaxis prod roll squeeze
    sum trace transpose
""".split()  # noqa: SIM905
_LINEAR_ALGEBRA = "gemm gemm2 det slogdet inverse potrf potri syrk trmm trsm sumlogdiag extractdiag makediag".split()  # noqa: SIM905


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z]{3})(?=[A-Z])|(?<=I)(?=P)", "_", name).lower().lstrip("_")


# Other spellings, each with the one that MXNet 1.9 writes.
ALIASES = {
    **{name: name.lower() for name in _CAPITALIZED},
    **{f"_{name.replace('_', '')}Scalar": f"{name.lower()}_scalar" for name in _CAPITALIZED},
    **{f"linalg_{name}": f"_linalg_{name}" for name in _LINEAR_ALGEBRA},
    **{f"{prefix}{_snake_case(name)}": name for name in _SHARED_WITH_NUMPY_MODE for prefix in ("_npi_", "_npx_")},
    **{f"_npi_{name}": f"_np_{name}" for name in _MOVED_IN_2},
    **{name: f"_contrib_{name}" for name in _ONCE_WITHOUT_PREFIX},
    **{alias: name for name, aliases in _SPELLINGS.items() for alias in aliases.split()},
}

# Before 0.7, these had one name for both orders of their operands.
WITH_SCALAR_ON_LEFT = {f"_{word}_scalar": f"_r{word}_scalar" for word in ("minus", "div", "power")}

BATCH_NORMS = ("BatchNorm", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU")
STATISTICS = ("moving_mean", "moving_var")

# For each mode of RNN, its gates in order, as the names of their weights spell them.
GATES = {"rnn_relu": ("",), "rnn_tanh": ("",), "gru": ("_r", "_z", "_o"), "lstm": ("_i", "_f", "_c", "_o")}

# Only training reads their later inputs, such as labels.
LOSS_HEADS = frozenset(
    {"SoftmaxOutput", "SVMOutput", "IdentityAttachKLSparseReg", "WarpCTC"}
    | {f"{kind}RegressionOutput" for kind in ("Linear", "Logistic", "MAE")}
)

# The positions of the inputs that are labels.
LABEL_INPUTS = {
    **dict.fromkeys((*LOSS_HEADS, "softmax_cross_entropy", "_contrib_MultiBoxTarget"), slice(1, 2)),
    "CTCLoss": slice(1, None),
}

# The positions of the inputs that are weights.
WEIGHT_INPUTS = {
    **dict.fromkeys(BATCH_NORMS, slice(1, None)),
    **dict.fromkeys(("Convolution", "Deconvolution", "FullyConnected"), slice(1, None)),
    **dict.fromkeys(("InstanceNorm", "LayerNorm", "GroupNorm", "LeakyReLU"), slice(1, None)),
    **dict.fromkeys(("Embedding", "RNN"), slice(1, 2)),
    "_contrib_DeformableConvolution": slice(2, None),
    "_contrib_ModulatedDeformableConvolution": slice(3, None),
}

# What follows the node's name in the name of each output, where that is not "output" or "output<number>".
OUTPUT_NAMES = {
    **dict.fromkeys(BATCH_NORMS, ("output", "mean", "var")),
    "LayerNorm": ("output", "mean", "std"),
    **dict.fromkeys(("sort", "_contrib_box_nms", "_linalg_det", "_linalg_slogdet", "moments", "CTCLoss"), ("output0",)),
    **dict.fromkeys(("_npi_norm", "_npi_average"), ("output0",)),
    **dict.fromkeys(("_npi_concatenate", "_npi_hstack", "_npi_dstack", "_npi_matmul"), ("out",)),
    "_npi_std": ("std",),
    "_npi_var": ("var",),
    "make_loss": ("loss",),
    "RNN": ("output", "state_output", "statecell_output"),
    "_contrib_MultiBoxTarget": ("loc_target", "loc_mask", "cls_target"),
}
