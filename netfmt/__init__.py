"""Read, write, inspect and convert nnabla, ONNX and MXNet models, without nnabla or MXNet."""

import importlib
from typing import TYPE_CHECKING, Any

from netfmt.errors import (
    FileError,
    FormatError,
    GraphError,
    LimitError,
    MismatchError,
    NetfmtError,
    NetfmtWarning,
    ShapeError,
    UnsupportedError,
    UsageError,
)

if TYPE_CHECKING:
    from netfmt import builders, checkpoint, functions, initializer, report, solvers
    from netfmt.api import load, save
    from netfmt.builders.configs import Context
    from netfmt.builders.contents import create_proto
    from netfmt.builders.layers import Layers
    from netfmt.conversion import convert, convert_folder
    from netfmt.formats.mxnet.merging import merge_checkpoint
    from netfmt.formats.mxnet.plugins import mxnet_operator
    from netfmt.graph.variable import Variable
    from netfmt.model.model import Model, SolverState
    from netfmt.network import freeze, get_network
    from netfmt.runtime import run

__version__ = "1.0.0"

__all__ = [
    "Context",
    "FileError",
    "FormatError",
    "GraphError",
    "Layers",
    "LimitError",
    "MismatchError",
    "Model",
    "NetfmtError",
    "NetfmtWarning",
    "ShapeError",
    "SolverState",
    "UnsupportedError",
    "UsageError",
    "Variable",
    "builders",
    "checkpoint",
    "convert",
    "convert_folder",
    "create_proto",
    "freeze",
    "functions",
    "get_network",
    "initializer",
    "load",
    "merge_checkpoint",
    "mxnet_operator",
    "report",
    "run",
    "save",
    "solvers",
]

# Imported on first use, so that the command starts quickly.
_HOMES = {
    "Context": "builders.configs",
    "Layers": "builders.layers",
    "Model": "model.model",
    "SolverState": "model.model",
    "Variable": "graph.variable",
    "convert": "conversion",
    "convert_folder": "conversion",
    "create_proto": "builders.contents",
    "freeze": "network",
    "get_network": "network",
    "load": "api",
    "merge_checkpoint": "formats.mxnet.merging",
    "mxnet_operator": "formats.mxnet.plugins",
    "run": "runtime",
    "save": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(importlib.import_module(f"netfmt.{_HOMES[name]}"), name)
        if name in __all__:
            return importlib.import_module(f"netfmt.{name}")
        # nnabla keeps parameters in a global scope, and scripts written for it look for these here.
        advice = ". It is a method of netfmt.Layers()" * (name in ("parameter_scope", "get_parameters"))
        raise AttributeError(f"module 'netfmt' has no attribute {name!r}{advice}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
