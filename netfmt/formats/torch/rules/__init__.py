"""The rules that write functions and operators as PyTorch code. Importing a family adds its rules."""

from netfmt.formats.torch.rules import (  # noqa: F401
    arrays,
    control,
    elementwise,
    images,
    indexing,
    layers,
    normalization,
    random,
    reductions,
)
