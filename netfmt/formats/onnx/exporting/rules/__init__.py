"""How each nnabla function is written in ONNX, one family to a module. graph/lowering/ covers the rest."""

from netfmt.formats.onnx.exporting.rules import (  # noqa: F401 - importing them registers their rules
    activations,
    arithmetic,
    arrays,
    control,
    detection,
    indexing,
    layers,
    masks,
    matrices,
    normalization,
    pooling,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
)
