"""The table of ONNX graphs. Each must keep its batch variable, and give what ONNX Runtime gives for the source."""

import numpy as np

from tests.support.onnx_graphs import B, Input, floats, graph, node, weights

END = 2**63 - 1
ROWS, CUBE, IMAGE = (B, 5), (B, 3, 4), (B, 4, 7, 6)
POSITIVE = Input(CUBE, low=0.1, high=0.9)
TIES = Input((B, 40), whole=True)
HUGE = Input(CUBE, low=2e9, high=9e9)


def ints(*shape, dtype="int64", low=-9, high=9):
    return Input(shape, dtype, low, high)


def bools(*shape):
    return Input(shape, "bool", 0, 2)


def uint8(*shape):
    return Input(shape, "uint8", 0, 256)


def recurrent(operator, *extra, directions=1, bias=True, **attributes):
    rows = 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    tensors = (
        weights(directions, rows, 2),
        weights(directions, rows, 3),
        weights(directions, 2 * rows) if bias else None,
    )
    attributes.setdefault("direction", "bidirectional" if directions == 2 else "forward")
    return node(operator, (4, B, 2), *tensors, *extra, outputs=2 + (operator == "LSTM"), hidden_size=3, **attributes)


def resize(scales=None, sizes=None, shape=IMAGE, **attributes):
    return node("Resize", shape, None, scales and floats(*scales), *([sizes] if sizes else []), **attributes)


_UNARY = "Abs Acos Asin Asinh Atan Atanh Cos Cosh Exp Log Reciprocal Sin Sinh Sqrt Tan"
_SIGNED = (
    "Ceil Celu Elu Erf Floor HardSigmoid HardSwish IsNaN LeakyRelu Mish Neg Relu Selu Shrink Sigmoid Sign Softplus"
)
_BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Sub Sum"
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

ELEMENTWISE = {
    **{name: node(name, POSITIVE) for name in _UNARY.split()},
    **{name: node(name, CUBE) for name in f"{_SIGNED} Softsign Tanh ThresholdedRelu Identity".split()},
    **{name: node(name, CUBE, (3, 1)) for name in _BINARY.split()},
    **{f"{name} number first": node(name, floats(0.5).reshape(1, 1, 1), ROWS) for name in _BINARY.split()},
    **{name: node(name, bools(B, 3), bools(3)) for name in ("And", "Or", "Xor")},
    **{
        f"Bitwise{name}": node(f"Bitwise{name}", *[ints(B, 9, dtype="int8", low=-128, high=128)] * 2)
        for name in ("And", "Or", "Xor")
    },
    "BitwiseNot": node("BitwiseNot", uint8(B, 5)),
    "BitShift": node("BitShift", uint8(B, 4), np.uint8([0, 1, 3, 7]), direction="LEFT"),
    "Pow": node("Pow", POSITIVE, (4,)),
    "Pow of integers": node("Pow", ints(B, 3), [0, 2, 3]),
    "Gelu": node("Gelu", CUBE, opset=20),
    "Gelu tanh": node("Gelu", CUBE, opset=20, approximate="tanh"),
    "Round halves": graph("half = Mul(x, c) y = Round(half)", x=Input(ROWS, low=-9, high=9, whole=True), c=0.5),
    "IsInf": graph("r = Reciprocal(x) y = IsInf<detect_negative=0>(r)", x=TIES),
    "Clip 7": node("Clip", CUBE, opset=7, min=-0.5),
    "Clip six": node("Clip", Input(CUBE, high=9), 0.0, 6.0),
    "Clip computed": node("Clip", CUBE, None, ()),
    "PRelu by channel": node("PRelu", CUBE, weights(3, 1)),
    "PRelu by element": node("PRelu", CUBE, weights(3, 4)),
    "Where": node("Where", bools(4), CUBE, 0.0),
    "Dropout": node("Dropout", CUBE, 0.3, outputs=2),
    "Div of integers": node("Div", ints(B, 30, low=-99, high=99), np.arange(-29, 31, 2)),
    "Div exactly": graph("m = Mul(x, c) y = Div(m, c)", x=ints(B, 9), c=49),
    "Mod": node("Mod", ints(B, 4), [3, -3, 4, -1]),
    "Mod fmod": node("Mod", CUBE, floats(0.7), fmod=1),
    "Add wraps": node("Add", uint8(B, 9), uint8(9)),
    "Cast truncates": node("Cast", CUBE, to=6),
    "Cast to bool": node("Cast", TIES, to=9),
    "Cast wraps": node("Cast", ints(B, 9, low=-999, high=999), to=3),
    "CastLike": node("CastLike", CUBE, [1]),
    "Softmax 11": node("Softmax", CUBE, opset=11),
    "Softmax 11 of a constant": graph("s = Softmax(w) y = Add(x, s)", opset=11, x=CUBE, w=weights(1, 3, 4)),
    "Softmax 13": node("Softmax", CUBE, opset=13, axis=1),
    "LogSoftmax 7": node("LogSoftmax", IMAGE, opset=7, axis=2),
    "Hardmax": node("Hardmax", TIES),
}

ARRAYS = {
    "Reshape": node("Reshape", IMAGE, [0, -1, 3]),
    "Reshape into the batch": node("Reshape", CUBE, [-1, 2]),
    "Flatten": node("Flatten", IMAGE, axis=-2),
    "Squeeze 11": node("Squeeze", (B, 1, 3, 1), opset=11, axes=[-1]),
    "Squeeze all": node("Squeeze", (1, 3, 1)),
    "Unsqueeze": node("Unsqueeze", ROWS, [-1, 0]),
    "Transpose": node("Transpose", CUBE),
    "Concat batches": node("Concat", ROWS, ROWS, axis=0),
    "Concat with nothing": node("Concat", (2, 3), np.zeros((2, 0), np.float32), axis=1),
    "Split 7": node("Split", ROWS, opset=7, outputs=2, axis=1, split=[1, 4]),
    "Split unevenly": node("Split", ROWS, outputs=3, axis=-1, num_outputs=3),
    "Split batches": graph("c = Concat<axis=0>(a, b) y, z = Split(c)", 13, "y z", a=ROWS, b=ROWS),
    "Slice 9": node("Slice", IMAGE, opset=9, starts=[0, 1], ends=[END, -1]),
    "Slice backward": node("Slice", IMAGE, [-1, 5], [-END, 0], [2, -1], [-1, -2]),
    "Slice from the largest int32": node("Slice", (2, 5), [2**31 - 1], [END], [1]),
    "Slice to nothing": node("Slice", (2, 5), [3], [1], [1]),
    "Expand": node("Expand", (B, 1), [2, 1, 3]),
    "Tile": node("Tile", ROWS, [2, 3]),
    "Pad 7": node("Pad", ROWS, opset=7, pads=[0, 1, 0, 2], value=1.5),
    **{
        f"Pad {mode}": node("Pad", IMAGE, [2, 1, 0, 3], None, [-1, 2], opset=19, mode=mode)
        for mode in ("edge", "reflect", "wrap")
    },
    "Pad and cut": node("Pad", ROWS, [0, -2, 0, 1], ()),
    "DepthToSpace": node("DepthToSpace", (B, 8, 2, 3), blocksize=2),
    "DepthToSpace CRD": node("DepthToSpace", (B, 8, 2, 3), blocksize=2, mode="CRD"),
    "SpaceToDepth": node("SpaceToDepth", (B, 2, 4, 6), blocksize=2),
    "EyeLike": node("EyeLike", (3, 4), k=1),
    "Trilu": node("Trilu", CUBE, -1, upper=0),
    "Gather one": node("Gather", CUBE, -1, axis=1),
    "Gather rows of a table": node("Gather", weights(9, 3), ints(B, 4)),
    "Gather computed": node("Gather", CUBE, ints(2, 2, low=-4, high=4), axis=2),
    "Gather the last of the batch": node("Gather", ROWS, -1),
    "GatherElements": node("GatherElements", CUBE, ints(B, 2, 5, low=-4, high=4), axis=2),
    "GatherND": node("GatherND", CUBE, ints(B, 2, 1, low=-3, high=3), batch_dims=1),
    "GatherND one": node("GatherND", (2, 3, 4), [1, 2]),
    "Compress": node("Compress", CUBE, [True, False, True], axis=1),
    "OneHot": node("OneHot", ints(B, 3, low=-4, high=6), 4, floats(2, 5), axis=1),
    "ReverseSequence": node("ReverseSequence", CUBE, ints(B, low=1, high=4), batch_axis=0, time_axis=1),
    "ScatterND": graph("y = ScatterND(x, i, u) z = Neg(x)", outputs="y z", x=(4, 3), i=[[2], [-4]], u=(2, 3)),
    **{
        f"ScatterElements {how}": node(
            "ScatterElements", (2, 3), ints(2, 5, low=-3, high=3), (2, 5), axis=1, reduction=how
        )
        for how in ("add", "mul", "max", "min")
    },
    "ScatterND before the batch": node("ScatterND", (4, 3, B), [[2], [0]], (2, 3, B)),
    "ScatterElements beside the batch": node("ScatterElements", (4, B), ints(1, B, low=-4, high=4), (1, B)),
    "ScatterElements by batch": node("ScatterElements", ROWS, ints(B, 1, low=0, high=5), (B, 1), axis=1),
}

REDUCTIONS = {
    **{f"Reduce{name}": node(f"Reduce{name}", POSITIVE, [-1, 1], keepdims=0) for name in _REDUCTIONS.split()},
    "ReduceMean 11": node("ReduceMean", CUBE, opset=11, axes=[1]),
    "ReduceMean of integers": node("ReduceMean", ints(B, 9, 7, dtype="int32"), [2]),
    "ReduceSum of nothing": node("ReduceSum", CUBE, noop_with_empty_axes=1),
    "ReduceMax over the batch": node("ReduceMax", CUBE),
    "ReduceMin of huge values": node("ReduceMin", HUGE, [1]),
    "ReduceMax of minus infinity": graph(
        "z = Mul(x, zero) l = Log(z) y = ReduceMax(l, axes)", x=POSITIVE, zero=0.0, axes=[1]
    ),
    "ArgMin of huge values": node("ArgMin", HUGE, axis=2, keepdims=0),
    "ArgMax first": node("ArgMax", TIES, axis=1),
    "ArgMax last": node("ArgMax", TIES, axis=-1, select_last_index=1),
    "TopK ties": node("TopK", TIES, [25], outputs=2),
    "TopK smallest": node("TopK", CUBE, [2], outputs=2, axis=1, largest=0),
    "TopK 7": node("TopK", (9,), opset=7, outputs=2, k=3),
    "CumSum": node("CumSum", CUBE, -2, exclusive=1, reverse=1),
    "MatMul weights": node("MatMul", CUBE, weights(4, 2)),
    "MatMul broadcast": node("MatMul", (2, 1, 5, 3), CUBE[1:]),
    "MatMul weights first": node("MatMul", weights(2, 3), CUBE),
    "MatMul vectors": node("MatMul", (3,), (3,)),
    "Gemm": node("Gemm", ROWS, weights(2, 5), weights(2), transB=1, alpha=0.5, beta=2.0),
    "Gemm over the batch": node("Gemm", ROWS, (B, 2), (5, 1), transA=1),
    "Det": node("Det", (B, 2, 3, 3)),
    "Einsum attention": node("Einsum", (B, 2, 3, 4), (B, 2, 5, 4), equation="bhid,bhjd->bhij"),
    "Einsum implicit": node("Einsum", CUBE, (4, 2), (2,), equation="...j, jk, k"),
    "Einsum diagonal": node("Einsum", (B, 3, 2, 3), equation="biji->jb"),
    "Einsum outer": node("Einsum", ROWS, (2,), equation="bi,j->jbi"),
}

LAYERS = {
    "Conv": node("Conv", IMAGE, weights(6, 2, 3, 2), weights(6), group=2, pads=[1, 0, 1, 0], dilations=[1, 2]),
    "Conv uneven": node("Conv", IMAGE, weights(2, 4, 3, 3), pads=[0, 2, 1, 0], strides=[2, 1]),
    "Conv same": node("Conv", (B, 2, 8), weights(3, 2, 4), auto_pad="SAME_LOWER", strides=[3]),
    "Conv 3": node("Conv", (B, 1, 4, 5, 3), weights(2, 1, 2, 3, 2), auto_pad="SAME_UPPER"),
    "ConvTranspose": node(
        "ConvTranspose",
        IMAGE,
        weights(4, 3, 3, 3),
        weights(6),
        group=2,
        strides=[2, 3],
        pads=[1] * 4,
        output_padding=[1, 2],
    ),
    "ConvTranspose uneven": node("ConvTranspose", CUBE, weights(3, 2, 3), weights(2), pads=[0, 2], dilations=[2]),
    "ConvTranspose same": node("ConvTranspose", IMAGE, weights(4, 1, 3, 4), strides=[2, 2], auto_pad="SAME_UPPER"),
    "ConvTranspose to a shape": node(
        "ConvTranspose", IMAGE, weights(4, 1, 3, 3), strides=[2, 2], output_shape=[14, 12]
    ),
    "ConvTranspose 3": node(
        "ConvTranspose", (B, 2, 2, 3, 2), weights(2, 2, 2, 3, 2), strides=[2, 2, 1], pads=[0, 1, 0] * 2
    ),
    **{
        f"{operator} {index}": node(operator, IMAGE, opset=19, kernel_shape=[3, 2], **extra, **arguments)
        for operator, extra in (("MaxPool", {"outputs": 2}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {}))
        for index, arguments in enumerate(
            [
                {"pads": [1, 1, 1, 1]},
                {"pads": [0, 1, 2, 0], "strides": [2, 2]},
                {"ceil_mode": 1, "strides": [3, 3]},
                {"auto_pad": "SAME_UPPER", "strides": [2, 1]},
                {"dilations": [2, 3], "pads": [1, 0, 0, 1]},
            ]
        )
    },
    "AveragePool without padding": node(
        "AveragePool", IMAGE, kernel_shape=[3, 3], pads=[2, 0, 1, 1], ceil_mode=1, strides=[2, 2]
    ),
    "MaxPool 1": node("MaxPool", CUBE, kernel_shape=[3], pads=[1, 1]),
    "MaxPool by columns": node("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 2], storage_order=1),
    "MaxUnpool": graph(
        "p, i = MaxPool<kernel_shape=[2], strides=[2]>(x) y = MaxUnpool<kernel_shape=[2], strides=[2]>(p, i)",
        x=(2, 3, 4),
    ),
    **{name: node(name, CUBE) for name in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "LpNormalization")},
    "Col2Im": node("Col2Im", (B, 8, 9), [5, 4], [2, 2], strides=[2, 1], pads=[1, 0, 1, 0]),
    "BatchNormalization": node(
        "BatchNormalization", CUBE, weights(3), weights(3) + 1, weights(3) / 2, weights(3) + 2, opset=9
    ),
    "InstanceNormalization": node("InstanceNormalization", IMAGE, weights(4), weights(4) + 1, epsilon=0.1),
    "GroupNormalization": node("GroupNormalization", IMAGE, weights(4), weights(4) + 1, opset=21, num_groups=2),
    "LayerNormalization": node("LayerNormalization", CUBE, weights(3, 4), weights(3, 4) + 1, outputs=3, axis=1),
    "LayerNormalization of all": node("LayerNormalization", (3, 4), weights(3, 4), axis=0),
    "MeanVarianceNormalization": node("MeanVarianceNormalization", IMAGE),
    "LRN": node("LRN", IMAGE, size=3, alpha=0.5),
    "SoftmaxCrossEntropyLoss": node(
        "SoftmaxCrossEntropyLoss", CUBE, ints(B, 4, low=0, high=3), ignore_index=1, opset=13
    ),
    "RNN": recurrent("RNN", directions=2),
    "RNN relu": recurrent("RNN", None, (1, B, 3), activations=["Relu"]),
    "RNN reverse": recurrent("RNN", bias=False, direction="reverse", activations=["LeakyRelu"], activation_alpha=[0.3]),
    "GRU": recurrent("GRU", None, (2, B, 3), directions=2, linear_before_reset=1),
    "GRU early reset": recurrent("GRU", directions=2, clip=0.7),
    "LSTM": recurrent("LSTM", None, (2, B, 3), (2, B, 3), directions=2),
    "LSTM without bias": recurrent("LSTM", bias=False),
    "LSTM lengths and peepholes": recurrent(
        "LSTM", ints(B, dtype="int32", low=1, high=5), None, None, weights(2, 9), directions=2
    ),
}

_COORDINATES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
_GRID = Input((B, 3, 5, 2), low=-1.4, high=1.4)
_QUANTUM = 0.02, np.uint8(100)

SIGNALS = {
    **{
        f"Resize {mode} {how}": resize(
            sizes=[2, 4, 11, 4], shape=(2, 4, 7, 6), mode=mode, coordinate_transformation_mode=how
        )
        for mode in ("nearest", "linear", "cubic")
        for how in _COORDINATES
    },
    "Resize twice": resize([1, 1, 2, 2], nearest_mode="floor", coordinate_transformation_mode="asymmetric"),
    "Resize by a fraction": resize([1, 1, 1.5, 0.6], mode="linear"),
    "Resize antialias": resize([1, 1, 0.5, 0.4], mode="linear", antialias=1, exclude_outside=1),
    "Resize 10": node("Resize", IMAGE, floats(1, 1, 0.6, 1.7), opset=10),
    "Upsample 7": node("Upsample", IMAGE, opset=7, mode="linear", scales=[1.0, 1.0, 2.0, 3.0]),
    **{
        f"GridSample {mode} {padding} {corners}": node(
            "GridSample", IMAGE, _GRID, mode=mode, padding_mode=padding, align_corners=corners
        )
        for mode, paddings in (
            ("bilinear", "zeros border reflection"),
            ("nearest", "zeros border reflection"),
            ("bicubic", "zeros"),
        )
        for padding in paddings.split()
        for corners in (0, 1)
    },
    "AffineGrid": node("AffineGrid", (2, 2, 3), [2, 1, 3, 4], opset=20),
    "AffineGrid 3": node("AffineGrid", (2, 3, 4), [2, 1, 2, 3, 4], opset=20, align_corners=1),
    "AffineGrid of one row": node("AffineGrid", (2, 2, 3), [2, 1, 1, 4], opset=20),
    "DeformConv": node(
        "DeformConv",
        IMAGE,
        weights(2, 2, 3, 2),
        (B, 24, 3, 6),
        weights(2),
        (B, 12, 3, 6),
        opset=19,
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[0, 1, 0, 0],
    ),
    "HammingWindow": node("HammingWindow", 9),
    **{
        f"RoiAlign {opset}": node(
            "RoiAlign",
            (2, 3, 8, 8),
            np.float32([[1, 2, 9, 14], [3, 3, 3.5, 4]]),
            [1, 0],
            opset=opset,
            output_height=2,
            output_width=3,
            spatial_scale=0.5,
        )
        for opset in (10, 16)
    },
    "DFT": node("DFT", (B, 8, 1), onesided=1),
    "DFT inverse": node("DFT", (B, 3, 4, 2), 8, 2, opset=20, inverse=1),
    "STFT": node("STFT", (B, 20, 1), 3, weights(8)),
    "STFT as PyTorch writes it": node("STFT", (B, 20), 3, weights(8)),
    "QuantizeLinear": node("QuantizeLinear", CUBE, floats(0.01, 0.1, 0.5), np.int8([-3, 0, 9])),
    "DequantizeLinear": node("DequantizeLinear", uint8(B, 4), *_QUANTUM),
    "DynamicQuantizeLinear": node("DynamicQuantizeLinear", CUBE, outputs=3),
    "MatMulInteger": node("MatMulInteger", uint8(B, 2), np.uint8([[1, 200], [7, 9]]), np.uint8(5), np.uint8([3, 4])),
    "QLinearMatMul": node("QLinearMatMul", uint8(B, 4), *_QUANTUM, uint8(4, 2), *_QUANTUM, 0.13, np.uint8(128)),
    "QLinearConv": node(
        "QLinearConv",
        uint8(B, 2, 4, 4),
        *_QUANTUM,
        uint8(2, 2, 2, 2),
        *_QUANTUM,
        0.13,
        np.uint8(128),
        np.int32([900, -900]),
        pads=[1, 0, 0, 1],
    ),
}

_BATCH = "s = Shape(x) b = Gather(s, zero) n = Unsqueeze(b, first)"
_SIZES = {"zero": 0, "first": [0]}

GRAPHS = {
    "heads in the batch": graph(
        f"{_BATCH} m = Mul(n, c) t = Concat<axis=0>(m, rest) y = Reshape(x, t)", x=CUBE, c=3, rest=[2, -1], **_SIZES
    ),
    "class token": graph(
        f"{_BATCH} t = Concat<axis=0>(n, keep) e = Equal(t, minus) u = Where(e, one, t) "
        "c = Expand(w, u) y = Concat<axis=1>(c, x)",
        x=CUBE,
        w=weights(1, 1, 4),
        keep=[-1, -1],
        minus=-1,
        one=1,
        **_SIZES,
    ),
    "zeros and repeats": graph(
        f"{_BATCH} t = Concat<axis=0>(two, n) y = ConstantOfShape(t) z = Tile(w, t)",
        outputs="y z",
        x=ROWS,
        two=[2],
        w=weights(2, 3),
        **_SIZES,
    ),
    "range of the batch": graph(f"{_BATCH} y = Range(zero, b, one)", x=ROWS, one=1, **_SIZES),
    "range in steps": graph(
        f"{_BATCH} e = Mul(b, five) y = Range(zero, e, five) z = Range(b, e, one)",
        outputs="y z",
        x=ROWS,
        one=1,
        five=5,
        **_SIZES,
    ),
    "half of twice the batch": graph(
        "d = Concat<axis=0>(x, v) s = Shape<end=1>(d) a = Add(s, one) h = Div(a, two) y = Slice(d, h, s)",
        x=ROWS,
        v=ROWS,
        one=1,
        two=2,
    ),
    "one less than the batch": graph(
        f"{_BATCH} f = Cast<to=1>(b) g = Sub(f, one) y = Mul(x, g)", x=ROWS, one=1.0, **_SIZES
    ),
    "scatter into a shape": graph(
        "s = Shape(x) t = ScatterElements(s, at, size) y = Expand(w, t)", x=CUBE, at=[1], size=[2], w=weights(4)
    ),
    "every other row": graph(
        "r = Reshape(x, rows) y = Slice(r, one, end, first, three)",
        x=CUBE,
        rows=[-1, 4],
        one=[1],
        end=[END],
        first=[0],
        three=[3],
    ),
    "scatter into a multiple of the batch": graph(
        "r = Reshape(x, flat) y = ScatterElements(r, i, u) t = Reshape(x, pairs) z = ScatterND(t, j, v)",
        outputs="y z",
        x=CUBE,
        flat=[-1],
        i=[7, -2],
        u=floats(8, 9),
        pairs=[2, -1],
        j=[[1, -1], [0, 5]],
        v=floats(8, 9),
    ),
    "pool and unpool": graph(
        "p, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x) "
        "y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(p, i)",
        x=(B, 2, 4, 6),
    ),
    "first of the batch": node("Slice", ROWS, [0], [1]),
    "batch in reverse": node("Slice", ROWS, [-1], [-END], [0], [-1]),
    "batch in order": graph(f"{_BATCH} y, z = TopK<axis=0>(x, n)", outputs="y z", x=TIES, **_SIZES),
    **{
        f"number written under a mask of rank {len(shape)}": graph(
            "p = NonZero(m) i = Transpose<perm=[1, 0]>(p) n = Shape<end=1>(i) s = Concat<axis=0>(n, rest) "
            "u = Expand(number, s) y = ScatterND(x, i, u)",
            x=CUBE,
            m=bools(*shape),
            number=0.5,
            rest=np.int64(CUBE[len(shape) :]),
        )
        for shape in (CUBE, CUBE[:2])
    },
    "batch as a number": graph(
        f"{_BATCH} f = Cast<to=1>(b) y = Div(x, f) z = Size(x)", outputs="y z s", x=ROWS, **_SIZES
    ),
    "slice to the batch": graph(f"{_BATCH} y = Slice(x, first, n)", x=ROWS, **_SIZES),
    "sizes from shapes": graph(
        's = Shape<end=2>(x) t = Concat<axis=0>(s, size) y = Resize<mode="linear">(x, , , t)', x=IMAGE, size=[9, 9]
    ),
    "range": graph("r = Range(a, b, c) y = Add(x, r)", x=ints(B, 3), a=7, b=0, c=-3),
    **{
        f"shape arithmetic in opset {opset}": graph(
            "s = Shape(x) b = Gather(s, zero) n = Unsqueeze<axes=[0]>(b) t = Concat<axis=0>(n, rest) y = Reshape(x, t)",
            opset,
            x=CUBE,
            zero=0,
            rest=[-1],
        )
        for opset in (7, 11)
    },
    "folded division": graph("q = Div(a, b) y = Add(x, q)", x=ints(B, 2), a=[-7, 7], b=[2, -2]),
    "function": graph(
        "a = local.Twice<slope=0.5>(x) y = local.Twice(a)",
        functions=["Twice <slope: float = 0.1> (p) => (q) { r = LeakyRelu<alpha: float = @slope>(p) q = Add(r, r) }"],
        x=ROWS,
    ),
    "constant branch": graph(
        "y = If(c) <then_branch = a () => (float[?, ?] p) { p = Neg(x) },"
        "else_branch = b () => (float[?, ?] q) { q = RandomNormalLike(x) }>",
        x=ROWS,
        c=True,
    ),
    "computed branch": graph(
        "y = If(c) <then_branch = a () => (float[?, ?] p) { p = Neg(x) },"
        "else_branch = b () => (float[?, ?] q) { q = Exp(x) }>",
        x=ROWS,
        c=bools(1),
    ),
    "loop": graph(
        """y, z = Loop(count, go, x) <
            body = b (int64 i, bool c, float[?, ?] v) => (bool d, float[?, ?] w, float[?, ?] o) {
            d = Less(i, two) f = Cast<to=1>(i) w = Add(v, f) o = Mul(v, x) }>""",
        outputs="y z",
        x=ROWS,
        count=END,
        go=True,
        two=2,
    ),
    "scan": graph(
        """y, z = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [2],
            body = b (float[?, ?] s, float[?, ?] v) => (float[?, ?] t, float[?, ?] o) { t = Add(s, v) o = Tanh(t) }>""",
        outputs="y z",
        h=(B, 4),
        x=CUBE,
    ),
    "sequences": graph(
        """s = SplitToSequence<axis=1>(x, two) a = SequenceAt(s, last) e = SequenceErase(s)
        i = SequenceInsert(e, a, zero) y = ConcatFromSequence<axis=1>(i) z = SequenceLength(i)""",
        outputs="y z",
        x=ROWS,
        two=2,
        last=-1,
        zero=0,
    ),
}

CASES = ELEMENTWISE | ARRAYS | REDUCTIONS | LAYERS | SIGNALS | GRAPHS
