"""Builds graphs with boxes, regions, loops and int8 in real MXNet, and records what it computes for them.

    python mxnet_detectors.py FAMILY FOLDER

Each case becomes a checkpoint and an .npz: see tests/support/recorded_runs.py.
"""

import json
import os
import sys
from pathlib import Path

# The fused convolutions of MXNet's oneDNN back end miscompute some residual networks.
os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"

import mxnet as mx
import numpy as np

S, C = mx.sym, mx.sym.contrib
random = np.random.RandomState(0)
a, b, c, d = map(S.var, "abcd")


def normal(*shape):
    return random.standard_normal(shape)


def outputs_of(symbol, values):
    results = mx.nd.CachedOp(symbol)(*(values[name].copy() for name in symbol.list_inputs()))
    return [y.asnumpy() for y in (results if isinstance(results, list) else [results])]


def case(name, heads, free, runs, **weights):
    """`free` and each of `runs` have an entry for each of the inputs a, b, c and d that the graph uses."""
    symbol = S.Group(heads) if isinstance(heads, list) else heads
    weights = {key: x if isinstance(x, mx.nd.NDArray) else mx.nd.array(x) for key, x in weights.items()}
    prefix = str(Path(sys.argv[2], name))
    mx.model.save_checkpoint(prefix, 0, symbol, weights, {}, remove_amp_cast=False)
    record = {}
    for number, run in zip(["", *range(2, 10)], runs):
        inputs = {key: np.float32(x) for key, x in zip("abcd", run)}
        outputs = outputs_of(symbol, weights | {key: mx.nd.array(x) for key, x in inputs.items()})
        record |= {f"in{number}:{key}": x for key, x in inputs.items()}
        record |= {f"out{number}:{place}": y for place, y in enumerate(outputs)}
    np.savez(prefix + ".npz", **record, free=json.dumps(dict(zip("abcd", free))))


def boxes(*shape):
    """On a coarse grid, so that overlaps meet the thresholds exactly. Some are empty or inverted."""
    low = random.randint(-1, 7, (*shape, 2)) / 8
    return np.concatenate([low, low + random.randint(-1, 5, (*shape, 2)) / 8], -1)


def detections(*shape):
    """Rows of (class, score, box), with scores that tie."""
    classes = random.choice([-1, 0, 1, 1.5, 2, 1e6], (*shape, 1))
    return np.concatenate([classes, random.randint(-1, 8, (*shape, 1)) / 8, boxes(*shape)], -1)


def not_finite(rows):
    rows[0, :6, 1] = np.nan, np.inf, -np.inf, 3e38, 0.9, 0.9
    rows[0, 4, 5], rows[0, 5, 2] = np.inf, np.nan
    rows[1, :, 1] = -1
    return rows


def suppression():
    runs = [[detections(2, 40)], [detections(3, 1)], [detections(1, 2500)], [not_finite(detections(2, 30))]]
    variants = [
        {},
        {"topk": 0},
        {"topk": 1},
        {"topk": 25, "id_index": 0, "overlap_thresh": 0.25},
        {"topk": 9000, "id_index": 0, "background_id": 1, "valid_thresh": -1, "overlap_thresh": 0},
        {"id_index": 0, "force_suppress": True, "valid_thresh": 0.25, "background_id": 0},
        {"overlap_thresh": 1.5, "out_format": "center"},
        {"in_format": "center", "out_format": "corner", "topk": 30},
        {"in_format": "center", "out_format": "center", "coord_start": 1, "score_index": 5},
    ]
    case("box_nms", [C.box_nms(a, **variant) for variant in variants], [[-1, "boxes", 6]], runs)
    heads = [C.box_nms(a, id_index=0, topk=8), C.box_nms(a.reshape((-1, 6)), topk=20)]
    case("box_nms_ranks", heads, [[-1, 3, 10, 6]], [[detections(2, 3, 10)], [detections(1, 3, 10)]])
    cut, shown = C.box_nms(a, id_index=0), C.box_nms(a, overlap_thresh=0.4)
    heads = [cut.slice_axis(1, 0, 2), cut.slice_axis(-2, 1, 5), shown.slice_axis(1, 0, 1), shown]
    case("box_nms_cut", heads, [[-1, "boxes", 6]], [[detections(2, 40)], [detections(1, 900)]])

    def predictions(batch, count):
        deltas = normal(batch, count, 4) * (random.rand(batch, count, 1) < 0.5)
        return [random.randint(0, 9, (batch, 4, count)) / 8, deltas.reshape(batch, -1), boxes(1, count)]

    variants = [
        {},
        {"nms_topk": 7, "threshold": 0.625},
        {"nms_topk": 30, "threshold": 1, "force_suppress": True, "nms_threshold": 0.25},
        {"nms_threshold": 1, "clip": False, "variances": (0.1, 0.3, 0.2, 1), "background_id": 2},
        {"nms_threshold": 0, "nms_topk": 5, "threshold": 0.75},
        {"threshold": 2, "nms_topk": 5},
    ]
    heads = [C.MultiBoxDetection(a, b, c, **variant) for variant in variants]
    runs = [predictions(2, 50), predictions(1, 3), predictions(3, 2100)]
    case("multibox_detection", heads, [[-1, 4, "boxes"], [-1, "4*boxes"], [1, "boxes", 4]], runs)

    def maps(batch, height, width):
        info = [[height * 8 - 5 * n, width * 8 - 3, 1 + n / 2] for n in range(batch)]
        return [random.randint(0, 50, (batch, 12, height, width)) / 50, normal(batch, 24, height, width) / 2, info]

    anchors = {"scales": (1, 2.5), "ratios": (0.5, 1, 3), "feature_stride": 8, "output_score": True}
    variants = [
        {"rpn_post_nms_top_n": 20, "rpn_min_size": 4},
        {"rpn_pre_nms_top_n": 15, "rpn_post_nms_top_n": 40, "threshold": 0.3},
        {"rpn_pre_nms_top_n": -1, "rpn_post_nms_top_n": 70, "iou_loss": True, "rpn_min_size": 9},
    ]
    for name, operator, batch, runs in (
        ("proposal", C.Proposal, 1, [maps(1, 3, 4), maps(1, 21, 19)]),
        ("multi_proposal", C.MultiProposal, -1, [maps(2, 4, 3), maps(3, 2, 9)]),
    ):
        free = [[batch, 12, "height", "width"], [batch, 24, "height", "width"], [batch, 3]]
        case(name, [operator(a, b, c, **anchors, **variant) for variant in variants], free, runs)


def coding():
    for number, variant in enumerate(
        [{"sizes": (0.2, 0.9), "ratios": (2, 1, 0.3), "clip": True}, {"steps": (0.1, 0.3)}]
    ):
        anchors = C.MultiBoxPrior(a, offsets=(0.2, 0.7), **variant)
        case(f"prior{number}", anchors, [[-1, 1, "height", "width"]], [[normal(2, 1, 2, 3)], [normal(1, 1, 7, 1)]])
    heads = [C.box_iou(a, b), C.box_iou(a, b, format="center")]
    runs = [[boxes(2, 5), boxes(7)], [boxes(1, 1), boxes(30)]]
    case("box_iou", heads, [[-1, "boxes", 4], ["others", 4]], runs)
    heads = [C.box_decode(a, b, 0.1, 0.2, 0.3, 0.3), C.box_decode(a, b, clip=0.5, format="corner")]
    runs = [[normal(2, 5, 4), boxes(1, 5)], [normal(3, 1, 4), boxes(1, 1)]]
    case("box_decode", heads, [[-1, "boxes", 4], [1, "boxes", 4]], runs)

    def targets(batch, count):
        proper = [boxes(batch, size) + np.array([0, 0, 1, 1]) for size in (count, 3)]
        return [random.randint(-1, 2, (batch, count)), random.randint(0, 3, (batch, count)), *proper]

    heads = C.box_encode(a, b, c, d, S.var("means"), S.var("stds"))
    free = [[-1, "boxes"], [-1, "boxes"], [-1, "boxes", 4], [-1, 3, 4]]
    case("box_encode", heads, free, [targets(2, 6), targets(1, 9)], means=normal(4), stds=[0.1, 0.1, 0.2, 0.2])


def regions():
    def pooled(channels, batch, height, width, count):
        """Some regions leave the image, and some are smaller than a pixel."""
        low = random.uniform(-6, 2 * max(height, width), (count, 2))
        sizes = np.exp(random.uniform(-1, np.log(3 * height), (count, 2)))
        rois = np.concatenate([random.randint(0, batch, (count, 1)), low, low + sizes], 1)
        return [normal(batch, channels, height, width), rois]

    def both(channels):
        return [pooled(channels, 2, 9, 7, 12), pooled(channels, 3, 17, 32, 30), pooled(channels, 1, 1, 1, 2)]

    def free(channels):
        return [[-1, channels, "height", "width"], ["regions", 5]]

    runs = both(2)
    runs[0][1][:3] = [[-1, 0, 0, 8, 8], [2, 0, 0, 8, 8], [1, 9, 9, 1, 3]]
    case("roi_pooling", [S.ROIPooling(a, b, size, 0.5) for size in ((1, 1), (2, 3), (7, 7))], free(2), runs)
    variants = [{}, {"sample_ratio": 2}, {"aligned": True}]
    heads = [
        C.ROIAlign(a, b, (2, 3), 0.5, position_sensitive=sensitive, **variant)
        for variant in variants
        for sensitive in (False, True)
    ]
    case("roi_align", heads, free(12), both(12))
    runs = both(2)
    runs[0][1][:3] = -1  # MXNet also clears element n of its result for region n, which is in the first row here
    level = S.where(b.slice_axis(1, 0, 1).reshape(-1) >= 0, y := C.ROIAlign(a, b, (2, 2), 0.5, 2), S.zeros_like(y))
    case("roi_align_of_a_level", level, free(2), runs)
    heads = [C.PSROIPooling(a, b, 0.5, 2, 3), C.PSROIPooling(a, b, 0.3, 2, 5, 3), C.PSROIPooling(a, b, 1, 18, 2, 1)]
    case("psroi_pooling", heads, free(18), both(18))
    common = {"data": a, "rois": b, "spatial_scale": 0.5, "output_dim": 4, "group_size": 2}
    heads = [
        C.DeformablePSROIPooling(**common, pooled_size=2, no_trans=True),
        C.DeformablePSROIPooling(**common, trans=c, pooled_size=3, sample_per_part=2, trans_std=0.1),
        C.DeformablePSROIPooling(**common, trans=c, pooled_size=5, part_size=3, sample_per_part=3, trans_std=0.2),
    ]
    runs = [[*run, normal(len(run[1]), 4, 3, 3)] for run in both(16)]
    case("deformable_psroi_pooling", heads, [*free(16), ["regions", 4, 3, 3]], runs)

    runs = [[normal(2, 4, 6, 7)], [normal(1, 4, 11, 5)]]
    for number, (geometry, groups) in enumerate(
        [({"pad": (1, 1)}, {}), ({"stride": (2, 1), "dilate": (1, 2)}, {"num_group": 2, "num_deformable_group": 2})]
    ):
        geometry |= {"kernel": (3, 2)}
        taps, depth = 6 * groups.get("num_deformable_group", 1), 4 // groups.get("num_group", 1)
        offset = S.Convolution(a, S.var("o_weight"), no_bias=True, num_filter=2 * taps, **geometry)
        mask, filters = S.sigmoid(offset.slice_axis(1, 0, taps)), {"num_filter": 6, **geometry, **groups}
        weight, bias = S.var("weight"), S.var("bias")
        heads = [
            C.DeformableConvolution(a, offset, weight, bias, **filters),
            C.DeformableConvolution(a, offset * 0, weight, no_bias=True, **filters),
            C.ModulatedDeformableConvolution(a, offset, mask, weight, bias, **filters),
        ]
        weights = {"o_weight": normal(2 * taps, 4, 3, 2) / 3, "weight": normal(6, depth, 3, 2), "bias": normal(6)}
        case(f"deformable{number}", heads, [[-1, 4, "height", "width"]], runs, **weights)


def control():
    weight, bias = S.var("weight"), S.var("bias")
    weights = {"weight": normal(3, 3), "bias": normal(3)}

    def layer(x):
        return S.tanh(S.FullyConnected(x, weight, bias, num_hidden=3))

    def flat(nested):
        return [y for group in nested for y in (group if isinstance(group, list) else [group])]

    free = [["length", -1, 3], [-1, 3]]
    runs = [[normal(4, 2, 3), normal(2, 3)], [normal(1, 3, 3), normal(3, 3)], [normal(50, 1, 3), normal(1, 3)]]

    def step(slices, states):
        new = layer(slices[0] + states[0]) * b
        return [new, slices[1], S.argmax(new, 1)], [new, states[0] - states[1]]

    case("foreach", flat(C.foreach(step, [a, a * 2], [b, b + 1])), free, runs, **weights)
    case(
        "foreach_without_states",
        C.foreach(lambda x, _: (layer(x), []), a, [])[0],
        free[:1],
        [r[:1] for r in runs],
        **weights,
    )

    cell = mx.gluon.rnn.RNNCell(3, input_size=3, prefix="cell_")
    cell_weights = {name: normal(*parameter.shape) / 2 for name, parameter in cell.collect_params().items()}
    from_zeros = flat(C.foreach(cell, a, cell.begin_state(func=S.zeros)))
    case("foreach_from_zeros", from_zeros, free[:1], [run[:1] for run in runs], **cell_weights)
    sums = flat(C.foreach(lambda x, total: (total + x, total + x), a, b))
    case("foreach_of_a_vector", sums, [["length"], [1]], [[normal(4), [1]], [normal(9), [2]]])

    def outer(x, state):
        rows, total = C.foreach(lambda row, sum_: (row * sum_, sum_ + row), x.transpose(), state.sum(1), name="inner")
        return rows, layer(S.broadcast_add(state, total.expand_dims(1)))

    case("nested", flat(C.foreach(outer, a, b)), free, runs, **weights)

    # MXNet leaves the rows after the last step undefined, so those are masked.
    rows, (count, last) = C.while_loop(
        lambda i, x: i < b, lambda i, x: (layer(x), [i + 1, layer(x) + a]), [S.zeros(1), a], max_iterations=5
    )
    rows = S.where(S.broadcast_lesser(S.arange(5), count), rows, S.zeros_like(rows))
    runs = [[normal(batch, 3), [steps]] for batch, steps in ((2, 3), (1, 9), (3, 1))]
    case("while_loop", [rows, count, last], [[-1, 3], [1]], runs, **weights)
    last = C.while_loop(lambda x: x.max() < 100, lambda x: ([], [S.abs(x) * 3]), [a], max_iterations=7)[1][0]
    case("while_loop_of_states", last, [[-1, 3]], [[normal(2, 3)], [normal(1, 3) + 200], [np.zeros((2, 3))]])

    heads = C.cond(b, lambda: [layer(a), a], lambda: [S.log(a), a * 2])
    runs = [[normal(2, 3), [-0.5]], [np.abs(normal(1, 3)), [0]]]
    case("cond", heads, [[-1, 3], [1]], runs, **weights)
    sums = C.cond(b, lambda: C.foreach(lambda x, total: (total + x, total + x), a, a.sum(0))[0], lambda: -a)
    case("loop_in_a_branch", sums, [["length", 3], [1]], runs)


def quantized_operators():
    """Sums of two products stay below 2 ** 15 here, where both oneDNN and ONNX Runtime may saturate without VNNI."""

    def quantized(x, out_type="int8", low=-2.0, high=2.0):
        return C.quantize_v2(x, out_type=out_type, min_calib_range=low, max_calib_range=high)

    def stored(name):
        return [
            S.var(name + "_quantize" + end, dtype=dtype) for end, dtype in (("", "int8"), ("_min", "f"), ("_max", "f"))
        ]

    def small_integers(name, *shape):
        integers = mx.nd.array(random.randint(-60, 60, shape), dtype="int8")
        return {name + "_quantize": integers, name + "_quantize_min": [-0.7], name + "_quantize_max": [0.6]}

    def inputs(*tensors):
        return [x[0] for x in tensors] + [x[end] for x in tensors for end in (1, 2)]

    def real(x):
        return C.dequantize(x[0], x[1], x[2])

    def requantized(x, **arguments):
        return real(C.requantize(x[0], x[1], x[2], **arguments))

    free, runs = [[-1, 4, 5, 5]], [[normal(2, 4, 5, 5)], [normal(1, 4, 5, 5) * 3]]
    signed, unsigned, other = quantized(a), quantized(S.relu(a), "auto", 0, 3), quantized(a * a - 1, low=-1, high=4)
    ends = S.var("low_quantize_min"), S.var("high_quantize_max")
    heads = [signed, unsigned, real(signed), real(unsigned), real(C.quantize_v2(a)), C.quantize_v2(signed[0])]
    heads += [C.quantize(a, *ends, out_type=kind) for kind in ("int8", "uint8")]
    case("quantize", heads, free, runs, low_quantize_min=[-1.5], high_quantize_max=[2.5])
    calibration = {"min_calib_range": -4.0, "max_calib_range": 5.0}
    heads = [
        real(C.quantized_pooling(*unsigned, kernel=(2, 2), pool_type="max")),
        real(C.quantized_pooling(*signed, kernel=(3, 3), pool_type="avg", stride=(2, 2))),
        real(C.quantized_act(*signed, act_type="relu")),
        real(C.quantized_flatten(*signed)),
        real(C.quantized_concat(*inputs(signed, unsigned), num_args=2, dim=1)),
        real(C.quantized_elemwise_add(*inputs(signed, other), **calibration)),
        real(C.quantized_elemwise_add(*inputs(unsigned, other), **calibration)),
        requantized(C.quantized_elemwise_add(*inputs(signed, other))),
        C.quantized_elemwise_mul(*inputs(signed, other), enable_float_output=True),
        real(C.quantized_elemwise_mul(*inputs(signed, other), min_calib_range=-9, max_calib_range=9)),
        requantized(C.quantized_elemwise_mul(*inputs(signed, other)), **calibration),
    ]
    case("quantized_elementwise", heads, free, runs)
    filters, rows, bias = stored("filters"), stored("rows"), stored("bias")
    convolved = C.quantized_conv(
        *inputs(unsigned, filters, bias), kernel=(3, 3), pad=(1, 1), num_filter=6, no_bias=False
    )
    statistics = [S.var(name) for name in ("gamma", "beta", "moving_mean", "moving_var")]
    heads = [
        requantized(convolved),
        requantized(convolved, out_type="auto", min_calib_range=0, max_calib_range=6),
        requantized(C.quantized_fully_connected(*inputs(unsigned, rows, bias), num_hidden=6, no_bias=False)),
        real(C.quantized_batch_norm(unsigned[0], *statistics, unsigned[1], unsigned[2], **calibration)),
        real(C.quantized_embedding(S.clip(S.floor(a), 0, 5).slice_axis(1, 0, 1), *rows, input_dim=6, output_dim=100)),
    ]
    weights = small_integers("filters", 6, 4, 3, 3) | small_integers("rows", 6, 100) | small_integers("bias", 6)
    weights |= {x.name: random.uniform(0.5, 1.5, 4) for x in statistics}
    case("quantized_layers", heads, free, runs, **weights)


def quantized_networks():
    """As MXNet's own tool writes them."""
    from mxnet.contrib.quantization import quantize_model

    def unit(x, name, stride=1, **arguments):
        y = S.Convolution(x, kernel=(3, 3), pad=(1, 1), stride=(stride, stride), num_filter=16, name=name, **arguments)
        return S.BatchNorm(y, fix_gamma=False, name=name + "_bn")

    def relu(x):
        return S.Activation(x, "relu")

    x = S.Pooling(relu(unit(a, "stem", no_bias=True)), kernel=(2, 2), stride=(2, 2), pool_type="max")
    x = relu(unit(S.clip(unit(x, "first", num_group=16), 0, 6), "second") + x)
    features = relu(unit(relu(unit(x, "third", 2)), "fourth") + unit(x, "shortcut", 2))
    x = S.Pooling(features, kernel=(1, 1), global_pool=True, pool_type="avg")
    scores = S.FullyConnected(relu(S.FullyConnected(x, num_hidden=12, name="hidden")), num_hidden=5, name="last")
    network = S.Group([features, scores])
    shapes, _, state_shapes = network.infer_shape(a=(1, 3, 8, 8))

    def weight(name, shape):
        if name.endswith(("gamma", "var")):
            return mx.nd.array(random.uniform(0.5, 1.5, shape))
        return mx.nd.array(normal(*shape) * (np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.2))

    arguments = {name: weight(name, shape) for name, shape in zip(network.list_arguments(), shapes) if name != "a"}
    states = {name: weight(name, shape) for name, shape in zip(network.list_auxiliary_states(), state_shapes)}
    free, runs = [[-1, 3, "height", "width"]], [[normal(2, 3, 8, 8)], [normal(3, 3, 12, 10)]]
    case("fused", network.get_backend_symbol("MKLDNN"), free, runs, **arguments, **states)
    for name, options in {
        "int8_calibrated": {"calib_mode": "naive"},
        "int8_by_channel": {"calib_mode": "naive", "quantize_granularity": "channel-wise", "quantize_mode": "full"},
        "int8_uncalibrated": {"calib_mode": "none"},
    }.items():
        samples = mx.io.NDArrayIter({"a": normal(32, 3, 8, 8)}, batch_size=8)
        options |= {"data_names": ["a"], "label_names": None, "quantized_dtype": "auto", "calib_data": samples}
        symbol, *stored = quantize_model(network.get_backend_symbol("MKLDNN_QUANTIZE"), arguments, states, **options)
        case(name, symbol.get_backend_symbol("MKLDNN_QUANTIZE"), free, runs, **stored[0], **stored[1])

    scores = C.interleaved_matmul_selfatt_qk(a, heads=2)
    attended = C.interleaved_matmul_selfatt_valatt(a, S.softmax(scores), heads=2)
    free, runs = [["length", -1, 24]], [[normal(5, 2, 24)], [normal(3, 1, 24)]]
    case("fused_attention", attended.get_backend_symbol("MKLDNN"), free, runs)
    samples = mx.io.NDArrayIter({"a": normal(32, 2, 24)}, batch_size=8)
    options |= {"calib_mode": "naive", "quantize_mode": "full", "calib_data": samples}
    symbol, *_ = quantize_model(attended.get_backend_symbol("MKLDNN_QUANTIZE"), {}, {}, **options)
    case("int8_attention", symbol.get_backend_symbol("MKLDNN_QUANTIZE"), free, runs)


if __name__ == "__main__":
    for family in sys.argv[1].split(","):
        globals()[family]()
