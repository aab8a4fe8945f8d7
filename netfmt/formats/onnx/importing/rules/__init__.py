"""The rules, by family. An operator that has none is converted through its function body, if ONNX gives it one."""

from netfmt.formats.onnx.importing.node import RULES
from netfmt.formats.onnx.importing.rules import (  # noqa: F401 - importing a family adds its rules
    activations,
    arithmetic,
    arrays,
    control,
    indexing,
    matrices,
    normalization,
    quantization,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    scattering,
    signals,
    structure,
    windows,
)

__all__ = ["RULES"]
