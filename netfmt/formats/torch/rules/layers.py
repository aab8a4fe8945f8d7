"""Linear, convolutional and recurrent layers. Each is an nn layer, or its functional form if a weight is computed."""

from collections.abc import Callable, Sequence

from netfmt.errors import UnsupportedError
from netfmt.formats.torch.members import Sizes
from netfmt.formats.torch.recurrent_weights import RecurrentWeights
from netfmt.formats.torch.rules.arrays import padded
from netfmt.formats.torch.syntax import Snippet, call, literal, per_axis, shortest, unless
from netfmt.formats.torch.writer import TorchValue, Writer, exports
from netfmt.graph.dims import Dim, Shape, is_fixed, require_fixed, size_of
from netfmt.graph.operators import Window


def flat(code: Writer, x: TorchValue | None) -> TorchValue | None:
    return x and code.reshape(x, (size_of(x.shape),))


def on_images(code: Writer, x: TorchValue, spatial: int, apply: Callable[[TorchValue], str | TorchValue]) -> TorchValue:
    """PyTorch wants exactly a batch axis and a channel axis before the last `spatial` ones. nnabla takes any number."""

    def as_images(shape: Shape) -> Shape:
        *leading, channels = shape[:-spatial] or (1,)
        return (size_of(leading), channels, *shape[-spatial:])

    if spatial > 3:
        raise UnsupportedError("PyTorch has it for 1 to 3 spatial axes")
    y = apply(code.reshape(x, as_images(x.shape)))
    return code.reshape(y if isinstance(y, TorchValue) else code.let(y, as_images(code.shape)), code.shape)


@exports("Affine")
def affine(code: Writer, x: TorchValue, weight: TorchValue, bias: TorchValue | None, *, base_axis: int) -> TorchValue:
    inputs, outputs = weight.shape[0], size_of(weight.shape[1:])
    rows = code.reshape(x, (*x.shape[:base_axis], size_of(x.shape[base_axis:])))
    matrix, bias = code.reshape(weight, (inputs, outputs)), flat(code, bias)
    transposed = code.permute(matrix, (1, 0))
    parameters = {"weight": transposed, "bias": bias}
    if layer := code.layer("nn.Linear", (inputs, outputs), {"bias": None if bias else False}, parameters):
        text = f"{layer}({rows})"
    else:
        text = call("F.linear", rows, transposed, bias) if bias else f"{rows} @ {matrix}"
    return code.reshape(code.let(text, (*rows.shape[:-1], outputs)), code.shape)


@exports("BatchMatmul")
def batch_matmul(
    code: Writer, a: TorchValue, b: TorchValue, *, transpose_a: bool, transpose_b: bool
) -> str | TorchValue:
    """With one weight matrix for all of the batch, it is a linear layer."""
    a, b = (code.move_axis(x, -1, -2) if swaps else x for x, swaps in ((a, transpose_a), (b, transpose_b)))
    if b.weight and b.weight.source.need_grad and size_of(b.shape[:-2]) == 1:
        return affine(code, a, code.reshape(b, b.shape[-2:]), None, base_axis=a.ndim - 1)
    return f"{a} @ {b}"


def _convolved(
    code: Writer,
    x: TorchValue,
    weight: TorchValue,
    bias: TorchValue | None,
    group: int,
    transposed: bool,
    **geometry: Sizes,
) -> str:
    defaults = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1}
    keywords = {name: unless(per_axis(geometry[name]), value) for name, value in defaults.items() if name in geometry}
    keywords["groups"] = unless(group, 1)
    if is_fixed(weight.shape):
        first, second, *kernel = require_fixed(weight.shape)
        channels = (first, second * group) if transposed else (second * group, first)
        constructor = f"nn.Conv{'Transpose' if transposed else ''}{len(kernel)}d"
        sizes, options = (*channels, per_axis(tuple(kernel))), keywords | {"bias": None if bias else False}
        if layer := code.layer(constructor, sizes, options, {"weight": weight, "bias": bias}):
            return f"{layer}({x})"
    function = f"F.conv{'_transpose' if transposed else ''}{weight.ndim - 2}d"
    return call(function, x, weight, *filter(None, [bias]), **keywords)


@exports("Convolution", ignores="base_axis")
def convolution(
    code: Writer,
    x: TorchValue,
    weight: TorchValue,
    bias: TorchValue | None,
    *,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
) -> TorchValue:
    """nnabla lets a lone window hang over the end of the padded input."""
    sizes = zip(x.shape[-len(pad) :], weight.shape[2:], dilation, pad)
    missing = [(kernel - 1) * step + 1 - size - 2 * side for size, kernel, step, side in sizes]
    x = padded(code, x, [(0, max(count, 0) if isinstance(count, int) else 0) for count in missing])
    geometry = {"stride": stride, "padding": pad, "dilation": dilation}
    return on_images(code, x, len(pad), lambda images: _convolved(code, images, weight, bias, group, False, **geometry))


@exports("PaddedConvolution")
def padded_convolution(
    code: Writer, x: TorchValue, weight: TorchValue, bias: TorchValue | None, *, windows: Sequence[Window], group: int
) -> TorchValue:
    x = padded(code, x, margins(x, windows))
    geometry = {"stride": tuple(w.stride for w in windows), "dilation": tuple(w.dilation for w in windows)}
    return on_images(
        code, x, len(windows), lambda images: _convolved(code, images, weight, bias, group, False, **geometry)
    )


def margins(x: TorchValue, windows: Sequence[Window]) -> list[tuple[Dim, Dim]]:
    sides = (window.padding(size) for window, size in zip(windows, x.shape[2:]))
    return [(before, after + window.overhang) for window, (before, after) in zip(windows, sides)]


@exports("Deconvolution", ignores="base_axis")
def deconvolution(
    code: Writer,
    x: TorchValue,
    weight: TorchValue,
    bias: TorchValue | None,
    *,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
    output_padding: Sizes,
) -> TorchValue:
    geometry = {"stride": stride, "padding": pad, "output_padding": output_padding, "dilation": dilation}
    return on_images(code, x, len(pad), lambda images: _convolved(code, images, weight, bias, group, True, **geometry))


@exports("PReLU")
def prelu(code: Writer, x: TorchValue, slope: TorchValue, *, base_axis: int) -> TorchValue:
    slope = code.reshape(slope, (size_of(slope.shape),))
    axis = 1 if slope.shape == (1,) else base_axis
    if x.ndim == 1 and axis == 0:
        return code.let(f"torch.where({x} < 0, {x} * {slope}, {x})")
    moved = x if axis == 1 else code.move_axis(x, axis, 1)
    layer = code.layer("nn.PReLU", [] if slope.shape == (1,) else slope.shape, {}, {"weight": slope})
    y = code.let(f"{layer}({moved})" if layer else f"F.prelu({moved}, {slope})", moved.shape)
    return y if axis == 1 else code.move_axis(y, 1, axis)


@exports("RNN", "GRU", "LSTM", ignores="training")
def recurrent(
    code: Writer,
    x: TorchValue,
    *others: TorchValue | None,
    num_layers: int,
    bidirectional: bool,
    dropout: float,
    nonlinearity: str = "tanh",
    stored: RecurrentWeights | None,
) -> list[TorchValue]:
    """nnabla's states have an axis for the layer and one for the direction, where PyTorch has one for both."""
    kind, count = code.call.type, len(code.call.outputs) - 1
    layers, directions, batch, hidden = code.call.outputs[1].shape
    state_shape = (layers * directions, batch, hidden)
    states = [code.reshape(state, state_shape) for state in others[:count] if state]
    dropout = shortest(dropout) if num_layers > 1 else 0
    batch_first = bool(stored and x.origin and x.origin[0] == "permute" and x.origin[2] == (1, 0, 2))
    if stored:
        options = {
            "num_layers": unless(num_layers, 1),
            "nonlinearity": unless(nonlinearity, "tanh"),
            "bias": unless("bias_ih_l0" in stored.tensors, True),
            "batch_first": unless(batch_first, False),
            "dropout": unless(dropout, 0),
            "bidirectional": unless(bidirectional, False),
        }
        is_new = stored not in code.members.recurrent
        layer = code.layer(f"nn.{kind}", (x.shape[2], hidden), options, stored.tensors)
        if is_new and stored.partly_trained:
            code.members.comment("The source has a hidden bias only for the last gate, so the rest stays 0.")
            for slot in stored.partly_trained:
                code.members.add("", f"{layer}.{slot}.register_hook(last_gate_only)")
        code.members.recurrent.add(stored)
        start = [] if all(state.number == 0 for state in states) else [tuple(states) if count == 2 else states[0]]
        text = call(str(layer), x.before("permute") if batch_first else x, *start)
        pattern = "{}, ({}, {})" if count == 2 else ""
    else:
        weights = code.let(call("recurrent_weights", *others[count:], hidden), name="weights")
        function = f"torch.rnn_{nonlinearity}" if kind == "RNN" else f"torch.{kind.lower()}"
        settings = others[-1] is not None, num_layers, dropout, Snippet("self.training"), bidirectional, False
        text, pattern = (
            call(function, x, Snippet(literal(tuple(states) if count == 2 else states[0])), weights, *settings),
            "",
        )
    y, *last = code.unpack(text, [code.dtype] * (1 + count), pattern)
    for state, name in zip(last, "hc"):
        code.call_it(state, name).shape = state_shape
    if batch_first:
        y.shape = (y.shape[1], y.shape[0], y.shape[2])
        y = code.permute(y, (1, 0, 2))
    return [y, *(code.reshape(state, code.call.outputs[1].shape) for state in last)]
