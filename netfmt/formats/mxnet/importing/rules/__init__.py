"""A rule for each MXNet operator, by family."""

from netfmt.formats.mxnet.importing.rules import (  # noqa: F401 - importing a family registers its rules
    detection,
    elementwise,
    heads,
    images,
    indexing,
    layers,
    matrices,
    normalization,
    recurrent,
    reductions,
    shapes,
    sources,
)
