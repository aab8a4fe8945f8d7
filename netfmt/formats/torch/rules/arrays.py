"""Functions that make, join, cut and rearrange arrays, and matrix products."""

import functools

from netfmt.formats.torch.members import Sizes
from netfmt.formats.torch.syntax import Snippet, call, literal, unless
from netfmt.formats.torch.writer import TorchValue, Writer, dims, exports, subscript
from netfmt.graph.dims import OPEN, Dim, Shape, always_at_least
from netfmt.graph.dtypes import INT64


@exports("Constant")
def constant(code: Writer, *, val: float, shape: Shape) -> TorchValue:
    return code.filled(shape, val, code.dtype)


@exports("Size", ignores="dtype")
def size_as_tensor(code: Writer, *, size: Dim) -> TorchValue:
    placement = code.placement(INT64)
    return code.let(call("torch.full", (), code.size(size), **placement | {"dtype": INT64}), dtype=INT64)


@exports("Range", ignores="dtype")
def count_up(code: Writer, *, count: Dim) -> TorchValue:
    return code.positions(count)


@exports("Reshape")
def reshape(code: Writer, x: TorchValue, *, shape: Shape) -> TorchValue:
    return code.reshape(x, shape)


@exports("Transpose")
def transpose(code: Writer, x: TorchValue, *, axes: Sizes) -> TorchValue:
    return code.permute(x, axes)


@exports("Broadcast")
def broadcast(code: Writer, x: TorchValue, *, shape: Shape) -> TorchValue:
    x = x.before("cast")
    if x.number is not None:
        return code.filled(shape, x.number, x.dtype)
    have = (None,) * (len(shape) - x.ndim) + x.shape

    def source() -> TorchValue:
        sizes = tuple(-1 if dim == size else code.size(dim) for dim, size in zip(shape, have))
        return code.let(call(f"{x}.expand", *sizes or [()]), shape, x.dtype)

    return TorchValue(source, shape, x.dtype, origin=("expand", x, None))


@exports("Tile")
def tile(code: Writer, x: TorchValue, *, reps: Shape) -> str | TorchValue:
    if x.number is not None:
        return code.filled(code.shape, x.number, x.dtype)
    return call(f"{x}.repeat", *code.sizes((1,) * (x.ndim - len(reps)) + reps) or [()])


@exports("Concatenate", "Stack")
def join(code: Writer, *parts: TorchValue, axis: int) -> TorchValue:
    if len({x.before("cast").dtype for x in parts}) == 1:
        parts = tuple(x.before("cast") for x in parts)
    if parts[0].number is not None and all(x.number == parts[0].number for x in parts):
        return code.filled(code.shape, parts[0].number, parts[0].dtype)
    if len(parts) == 1:
        return code.reshape(parts[0], code.shape)
    function = "torch.stack" if code.call.type == "Stack" else "torch.cat"
    flat = [x.before("reshape") for x in parts]
    if axis == 0 and (whole := _cut_from(flat)):
        return code.reshape(whole, code.shape)
    if all(x.shape == code.shape[:axis] + code.shape[axis + 1 :] for x in flat) and len(parts) == code.shape[axis]:
        function, parts = "torch.stack", tuple(flat)
    return code.let(call(function, list(parts), dim=unless(axis, 0)), dtype=parts[0].dtype)


def _cut_from(parts: list[TorchValue]) -> TorchValue | None:
    """The value of which these are all the slices along the first axis, in order."""
    whole, end = parts[0].origin and parts[0].origin[1], "0"
    for part in parts:
        if not part.origin or part.origin[:2] != ("slice", whole) or list(part.origin[2]) != [0]:
            return None
        start, *rest = part.origin[2][0].split(":")
        if (start or "0") != end or len(rest) > 1:
            return None
        end = rest[0]
    return whole if end == "" else None


@exports("Split")
def split(code: Writer, x: TorchValue, *, axis: int) -> list[TorchValue]:
    x, count = x.before("cast"), len(code.call.outputs)
    if count == 1:
        return [code.reshape(x, code.shape)]
    if count <= 4:
        return code.unpack(f"{x}.unbind({axis})", [x.dtype] * count)
    parts, shape = code.let(f"{x}.unbind({axis})", name="steps"), code.shape
    return [
        TorchValue(functools.partial(code.let, f"{parts}[{at}]", shape, x.dtype), shape, x.dtype) for at in range(count)
    ]


@exports("Slice")
def slice_(code: Writer, x: TorchValue, *, start: Shape, stop: Shape, step: Sizes) -> TorchValue:
    """PyTorch has no negative steps, so such an axis is flipped, and cut from its other end."""
    x = x.before("cast")
    if x.number is not None:
        return code.filled(code.shape, x.number, x.dtype)
    if backward := tuple(axis for axis, by in enumerate(step) if by < 0):
        x = code.let(call(f"{x}.flip", dims(backward)), x.shape, x.dtype)
    keys: dict[int, str] = {}
    for axis, (size, first, last, by) in enumerate(zip(x.shape, start, stop, step)):
        if by < 0:
            end = size - 1 if isinstance(size, int) and isinstance(first, int) and isinstance(last, int) else -1
            first, last, by = end - first, last if last == OPEN else end - last, -by
        bounds = ["" if first == 0 else str(code.size(first)), "" if last in (OPEN, size) else str(code.size(last))]
        if any(bounds) or by != 1:
            keys[axis] = ":".join(bounds if by == 1 else [*bounds, str(by)])
    if not keys:
        return x
    if x.origin and x.origin[0] == "slice" and not keys.keys() & x.origin[2].keys():
        _, x, earlier = x.origin
        keys = earlier | keys
    y = code.let(subscript(x, keys), dtype=x.dtype)
    y.origin = "slice", x, keys
    return y


@exports("Flip")
def flip(code: Writer, x: TorchValue, *, axes: Sizes) -> str | TorchValue:
    return call(f"{x}.flip", dims(axes)) if axes else x


def padded(code: Writer, x: TorchValue, widths: list[tuple[Dim, Dim]], number: float = 0.0) -> TorchValue:
    """`x` with a number before and after each of its last axes."""
    shape = (*x.shape[: x.ndim - len(widths)], *(n + a + b for n, (a, b) in zip(x.shape[-len(widths) :], widths)))
    while widths and widths[0] == (0, 0):
        widths = widths[1:]
    if not widths:
        return x
    sides = code.sizes([side for pair in reversed(widths) for side in pair])
    return code.let(call("F.pad", x, sides, value=code.scalar(number, x.dtype) if number else None), shape, x.dtype)


@exports("Pad")
def pad(code: Writer, x: TorchValue, *, pad_width: Shape, mode: str, constant_value: float) -> str | TorchValue:
    widths = [(0, 0)] * (x.ndim - len(pad_width) // 2) + list(zip(pad_width[::2], pad_width[1::2]))
    axes = [axis for axis, pair in enumerate(widths) if pair != (0, 0)]
    if mode == "constant" or not axes:
        return padded(code, x, widths, constant_value)
    count = max(x.ndim - axes[0], x.ndim - 2)
    mirrors_once = not any(always_at_least(side, x.shape[axis]) for axis in axes for side in widths[axis])
    if count <= min(3, x.ndim - 1) and x.dtype.kind == "f" and (mode == "repeat" or mirrors_once):
        sides = code.sizes([side for pair in reversed(widths[-count:]) for side in pair])
        return call("F.pad", x, sides, mode="replicate" if mode == "repeat" else mode)
    for axis in axes:
        x = code.let(call(f"pad_by_{mode}ing", x, *code.sizes(widths[axis]), dim=axis))
    return x


@exports("Trilu")
def triangle(code: Writer, x: TorchValue, *, k: int, upper: bool) -> str:
    return call("torch.triu" if upper else "torch.tril", x, diagonal=unless(k, 0))


@exports("MatrixDiag")
def matrix_diag(code: Writer, x: TorchValue) -> str:
    return f"torch.diag_embed({x})"


@exports("MatrixDiagPart")
def matrix_diag_part(code: Writer, x: TorchValue) -> str:
    return f"{x}.diagonal(dim1=-2, dim2=-1)"


@exports("Einsum")
def einsum(code: Writer, *operands: TorchValue, equation: str) -> str:
    return call("torch.einsum", equation.replace(" ", ""), *operands)


@exports("BatchDet")
def determinant(code: Writer, x: TorchValue) -> str:
    return f"torch.linalg.det({x})"


@exports("BatchLogdet")
def log_determinant(code: Writer, x: TorchValue) -> str:
    return f"torch.linalg.slogdet({x}).logabsdet"


@exports("BatchInv")
def inverse(code: Writer, x: TorchValue) -> str:
    return f"torch.linalg.inv({x})"


@exports("BatchCholesky")
def cholesky(code: Writer, x: TorchValue, *, upper: bool) -> str:
    return f"torch.linalg.cholesky({x})" + (".mT" if upper else "")


@exports("FFT", "IFFT")
def fourier(code: Writer, x: TorchValue, *, signal_ndim: int, normalized: bool) -> str:
    numbers = Snippet(f"torch.complex({x}[..., 0], {x}[..., 1])")
    function, axes = f"torch.fft.{code.call.type.lower()}n", tuple(range(-signal_ndim, 0))
    spectrum = code.let(call(function, code.let(literal(numbers)), dim=axes, norm="ortho" if normalized else None))
    return f"torch.view_as_real({spectrum})"
