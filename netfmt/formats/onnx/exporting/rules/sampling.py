"""Reading an image at places that are computed at run time. Other such functions decompose into this one."""

from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxValue, OnnxWriter, exports
from netfmt.graph.variable import Call

_PADDING_MODES = {"zero": "zeros", "repeat": "border", "reflect": "reflection"}


def _is_grid_sample(call: Call, opset: int) -> bool:
    """GridSample's nearest mode rounds halves to even, and nnabla's away from zero."""
    return call.arguments["mode"] == "linear" and opset >= (16 if call.outputs[0].ndim == 4 else 20)


NATIVE_IF["WarpByGrid"] = _is_grid_sample


@exports("WarpByGrid", ignores="mode")
def warp_by_grid(op: OnnxWriter, x: OnnxValue, grid: OnnxValue, *, padding_mode: str, align_corners: bool) -> OnnxValue:
    return op.GridSample(x, grid, padding_mode=_PADDING_MODES[padding_mode], align_corners=int(align_corners))
