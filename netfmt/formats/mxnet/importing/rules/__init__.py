"""A rule for each MXNet operator, by family."""

from netfmt.formats.mxnet.importing.rules import (  # noqa: F401 - importing a family registers its rules
    control,
    ctc,
    detection,
    elementwise,
    heads,
    images,
    indexing,
    layers,
    matrices,
    normalization,
    numpy_arrays,
    quantization,
    random,
    recurrent,
    reductions,
    regions,
    shapes,
    sources,
)
