"""Rules for softmax, for loss heads, and for the operators that act only in training."""

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import LOWEST
from netfmt.graph.build.arithmetic import less, multiply, where
from netfmt.graph.build.constants import constant, positions
from netfmt.graph.build.layout import along, as_matrix, reshape
from netfmt.graph.shapes.checks import from_start, replaced
from netfmt.graph.variable import Variable

_OF_THE_LOSS = "grad_scale ignore_label use_ignore normalization out_grad smooth_alpha valid_thresh"


def _tempered(x: Variable, temperature: float | None) -> Variable:
    return x if temperature in (None, 1) else x * (1 / temperature)


@imports("softmax", ignores="dtype")
def softmax(
    x: Variable,
    length: Variable | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    use_length: bool | None = False,
) -> Variable:
    x = _tempered(x, temperature)
    if not use_length:
        return F.softmax(x, axis)
    if length is None:
        raise ShapeError("use_length needs a second input")
    inside = less(along(positions(x.shape[axis]), axis, x.ndim), reshape(length, replaced(x.shape, axis, 1)))
    return F.softmax(where(inside, x, constant(LOWEST)), axis) * inside


@imports("softmin", ignores="dtype")
def softmin(
    x: Variable, *, axis: int = -1, temperature: float | None = None, use_length: bool | None = False
) -> Variable:
    return softmax(-x, axis=axis, temperature=temperature, use_length=use_length)


@imports("log_softmax", ignores="dtype")
def log_softmax(
    x: Variable, *, axis: int = -1, temperature: float | None = None, use_length: bool | None = False
) -> Variable:
    one_of("use_length", use_length, False, None)
    return F.log_softmax(_tempered(x, temperature), axis)


@imports("SoftmaxOutput", ignores=_OF_THE_LOSS)
def softmax_output(x: Variable, *, multi_output: bool = False, preserve_shape: bool = False) -> Variable:
    if multi_output or preserve_shape or x.ndim == 1:
        return F.softmax(x, 1 if multi_output else -1)
    return reshape(F.softmax(as_matrix(x, 1), 1), x.shape)


@imports("SoftmaxActivation")
def softmax_activation(x: Variable, *, mode: str = "instance") -> Variable:
    one_of("mode", mode, "instance", "channel")
    return F.softmax(x, 1 if mode == "channel" else -1)


@imports("WarpCTC", ignores="input_length label_length")
def warp_ctc(x: Variable) -> Variable:
    return F.softmax(x, -1)


@imports("LogisticRegressionOutput", ignores=_OF_THE_LOSS)
def logistic_output(x: Variable) -> Variable:
    return F.sigmoid(x)


@imports("LinearRegressionOutput", "MAERegressionOutput", "MakeLoss", "make_loss", ignores=_OF_THE_LOSS)
@imports("SVMOutput", ignores="margin regularization_coefficient use_linear")
@imports("IdentityAttachKLSparseReg", ignores="sparseness_target penalty momentum")
@imports("_copy", "cast_storage", "amp_cast", ignores="stype dtype")
def identity(x: Variable) -> Variable:
    return x


@imports("amp_multicast", ignores="num_outputs cast_narrow")
def identities(*inputs: Variable) -> tuple[Variable, ...]:
    return inputs


@imports("BlockGrad")
def block_grad(x: Variable, *, training: bool) -> Variable:
    return F.unlink(x) if training else x


@imports("Dropout", limit='stays random if its mode is "always"')
def dropout(x: Variable, *, p: float = 0.5, mode: str = "training", axes: Ints = (), training: bool) -> Variable:
    one_of("mode", mode, "training", "always")
    if not p or not (training or mode == "always"):
        return x
    if not axes:
        return F.dropout(x, p)
    shared = {from_start(axis, x.ndim) for axis in axes}
    ones = F.constant(1, [1 if axis in shared else dim for axis, dim in enumerate(x.shape)])
    return multiply(x, F.dropout(ones, p))
