"""Random draws whose parameters are computed, one draw for each element."""

from netfmt.graph.operators import TensorType, Typed, defines
from netfmt.graph.shapes.checks import require


@defines("GammaDraws", "PoissonDraws")
def draws(parameter: Typed) -> TensorType:
    """From the gamma distribution of each shape and of scale 1, or from Poisson's of each rate. It has no gradient."""
    require(parameter.dtype.kind == "f", f"it takes floats, not {parameter.dtype}")
    return parameter.shape, parameter.dtype
