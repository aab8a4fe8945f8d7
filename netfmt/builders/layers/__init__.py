"""Functions that create their own parameters, under nnabla's names."""

from netfmt.builders.layers.attention import AttentionLayers
from netfmt.builders.layers.binary import BinaryLayers
from netfmt.builders.layers.factorized import FactorizedLayers
from netfmt.builders.layers.quantized import QuantizedLayers
from netfmt.builders.layers.recurrent import RecurrentLayers

__all__ = ["Layers"]


class Layers(AttentionLayers, BinaryLayers, FactorizedLayers, QuantizedLayers, RecurrentLayers):
    """nnabla's parametric functions, and the parameters that they create. The same name is the same parameter.

    An initializer is one of `netfmt.initializer`, an array, a number, or a function from a shape to an array.

    Args:
        seed: for the default initializers. The default is nnabla's, and draws the weights that nnabla draws.
        parameters: values by name, such as a loaded model's. A layer with such a name uses them.
    """
