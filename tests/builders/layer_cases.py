"""A use of every parametric function, which runs unchanged on nnabla and on netfmt.

Run as a program by nnabla's interpreter, this records nnabla's signatures, parameters and outputs in a pickle.
"""

import inspect
import pickle
import sys
from types import SimpleNamespace

import numpy as np

BATCH = 3
SHAPES = {
    "image": (BATCH, 4, 6, 5),
    "residual": (BATCH, 4, 6, 5),
    "offset": (BATCH, 12, 6, 5),
    "taps": (BATCH, 6, 6, 5),
    "row": (BATCH, 5),
    "state": (BATCH, 2),
    "source": (5, BATCH, 8),
    "target": (4, BATCH, 8),
    "causal": (4, 4),
    "cross": (4, 5),
    "padding": (BATCH, 5),
}
VALUES = {name: np.random.RandomState(at).randn(*shape).astype("f") for at, (name, shape) in enumerate(SHAPES.items())}
VALUES["padding"] = (np.arange(5) > np.arange(1, BATCH + 1)[:, None]).astype("f")
GEOMETRY = {"pad": (1, 0), "stride": (1, 2), "dilation": (2, 1)}


def ramp(shape):
    return np.linspace(-1.3, 2.1, int(np.prod(shape)), dtype="f").reshape(shape)


def stepped(PF, F, x):
    plain, started = PF.LSTMCell(BATCH, 2, name="plain"), PF.LSTMCell(BATCH, 2, x.state, -x.state)
    return plain(x.row), plain(-x.row), plain.c, started(x.row)


def scoped(PF, F, x):
    own = {}
    with PF.parameter_scope("outer") as outer:
        first = PF.affine(x.row, 5)
    with PF.parameter_scope("elsewhere"):
        with PF.parameter_scope("", outer):
            shared = PF.affine(first, 5)
        with PF.parameter_scope("inner", outer):
            nested = PF.affine(shared, 5)
    for scope in own, {}, own:
        with PF.parameter_scope("", scope):
            nested = PF.affine(nested, 5)
    PF.set_parameter("tied/affine/W", PF.get_parameter("outer/affine/W"))
    return PF.affine(nested, 5, name="tied")


CASES = {
    "scopes": scoped,
    "LSTMCell": stepped,
    "lstm_cell": lambda PF, F, x: PF.lstm_cell(x.row, x.state, -x.state, 2, b_init=ramp, name="a"),
    "deformable": lambda PF, F, x: PF.deformable_convolution(
        x.image, 2, (3, 2), x.offset, x.taps, pad=(1, 0), b_init=ramp
    ),
    "fused": lambda PF, F, x: PF.fused_batch_normalization(x.image, x.residual, param_init={"beta": ramp}),
    "fused, bare": lambda PF, F, x: PF.fused_batch_normalization(
        x.image, batch_stat=False, no_scale=True, no_bias=True
    ),
    "fused statistics": lambda PF, F, x: PF.fused_batch_normalization(x.image, x.residual, [1, 3], output_stat=True),
    "batch statistics": lambda PF, F, x: PF.batch_normalization(x.image, output_stat=True),
    "layer statistics": lambda PF, F, x: PF.layer_normalization(x.image, (0, 2), output_stat=True),
    "instance statistics": lambda PF, F, x: PF.instance_normalization(x.image, 3, output_stat=True),
    "group statistics": lambda PF, F, x: PF.group_normalization(x.image, 3, 2, [0, 3], output_stat=True),
    "mean_subtraction": lambda PF, F, x: PF.mean_subtraction(x.image, 2),
    "spectral_norm": lambda PF, F, x: PF.affine(x.row, 4, apply_w=lambda w: PF.spectral_norm(w, 1, itr=3), name="a"),
    "weight_normalization": lambda PF, F, x: PF.convolution(x.image, 3, (2, 2), apply_w=PF.weight_normalization),
    "weight_normalization, given": lambda PF, F, x: PF.affine(
        x.row, 4, apply_w=lambda w: PF.weight_normalization(w, 1, g_init=ramp)
    ),
    "weight_standardization": lambda PF, F, x: PF.convolution(x.image, 3, (2, 2), apply_w=F.weight_standardization),
    "svd_affine": lambda PF, F, x: PF.svd_affine(x.image, (2, 3), 4, 2, b_init=ramp),
    "svd_affine, given": lambda PF, F, x: PF.svd_affine(x.row, 3, 2, uv_init=VALUES["row"].T.copy()),
    "svd_convolution": lambda PF, F, x: PF.svd_convolution(x.image, 5, (3, 2), 2, b_init=ramp, **GEOMETRY),
    "cpd3_convolution": lambda PF, F, x: PF.cpd3_convolution(x.image, 5, (3, 2), 3, b_init=ramp, **GEOMETRY),
    "cpd3_convolution, ridge": lambda PF, F, x: PF.cpd3_convolution(
        x.image, 5, (3, 2), 2, rng=np.random.RandomState(1), max_iter=7, lambda_reg=0.01
    ),
    "min_max_quantize": lambda PF, F, x: PF.min_max_quantize(x.image, 0, 15),
    "min_max_quantize, averaged": lambda PF, F, x: PF.min_max_quantize(x.image, decay=0.5, x_min_max=True, ema=True),
    "attention": lambda PF, F, x: PF.multi_head_attention(x.target, x.source, -x.source, 2, with_bias=False),
    "attention, masked": lambda PF, F, x: PF.multi_head_attention(
        x.target,
        x.source,
        -x.source,
        2,
        0.0,
        4,
        6,
        7,
        add_attn_bias=True,
        additive_mask=x.cross,
        key_padding_mask=x.padding,
        param_init={"q_bias": ramp, "v_bias": ramp, "out_weight": ramp},
    ),
    "transformer": lambda PF, F, x: PF.transformer(
        x.source,
        x.target,
        8,
        2,
        2,
        2,
        6,
        0.0,
        F.tanh,
        tgt_additive_mask=x.causal,
        memory_additive_mask=x.cross,
        src_key_padding_mask=x.padding,
        memory_key_padding_mask=x.padding,
    ),
    "transformer_encode": lambda PF, F, x: PF.transformer_encode(
        x.target, 8, 4, 6, 0.0, None, x.causal, add_attn_bias=True
    ),
    "transformer_decode": lambda PF, F, x: PF.transformer_decode(
        x.source, x.target, 8, 2, 6, 0.0, tgt_key_padding_mask=x.padding, name="a"
    ),
}
# Each of these families has an affine and a convolution. The weight and the bias get different settings.
OPTIONS = {
    "binary_connect": {"quantize_zero_to": -1.0},
    "binary_weight": {"wb_init": ramp},
    "inq": {"num_bits": 3, "inq_iterations": (5, 9), "i_init": lambda shape: (ramp(shape) > 0).astype("f")},
    "fixed_point_quantized": {"n_w": 3, "delta_w": 0.03, "sign_b": False, "n_b": 2, "delta_b": 0.5},
    "pow2_quantized": {"n_w": 3, "m_w": -2, "with_zero_w": True, "sign_b": False, "n_b": 2, "m_b": 0},
    "pruned": {"rate_w": 0.3, "prune_b": False},
    "min_max_quantized": {
        "ql_max_w": 7,
        "w_min_max": True,
        "ql_min_b": -3,
        "ql_max_b": 4,
        "qr_max_b_init": lambda shape: np.ones(shape, "f"),
    },
}


def family_case(family, options):
    def case(PF, F, x):
        affine, convolution = (getattr(PF, f"{family}_{kind}") for kind in ("affine", "convolution"))
        return (
            affine(x.image, 4, name="defaults"),
            affine(x.image, (2, 3), 2, b_init=ramp, **options),
            convolution(x.image, 4, (3, 2), with_bias=False, name="defaults"),
            convolution(x.image, 4, (3, 2), b_init=ramp, **GEOMETRY, **options),
        )

    return case


CASES |= {family: family_case(family, options) for family, options in OPTIONS.items()}


def outputs_of(name, PF, F, inputs):
    result = CASES[name](PF, F, SimpleNamespace(**inputs))
    return list(result) if isinstance(result, tuple) else [result]


def arguments_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, tuple(p.default) if isinstance(p.default, list) else p.default) for p in parameters]


def record():
    import nnabla as nn
    from nnabla import functions, parametric_functions

    public = {name: value for name, value in vars(parametric_functions).items() if not name.startswith("_")}
    own = [name for name, value in public.items() if getattr(value, "__module__", "") == parametric_functions.__name__]
    signatures, cases = {name: arguments_of(public[name]) for name in own}, {}
    PF = SimpleNamespace(**public, parameter_scope=nn.parameter_scope, set_parameter=nn.parameter.set_parameter)
    for name in CASES:
        nn.clear_parameters()
        nn.random.prng = np.random.RandomState(313)
        outputs = outputs_of(name, PF, functions, {key: nn.Variable.from_numpy_array(x) for key, x in VALUES.items()})
        parameters = {key: (w.d.tolist(), w.need_grad) for key, w in nn.get_parameters(grad_only=False).items()}
        nn.forward_all(outputs)
        cases[name] = parameters, [y.d.tolist() for y in outputs]
    return signatures, cases


if __name__ == "__main__":
    with open(sys.argv[1], "wb") as file:
        pickle.dump(record(), file)
