"""Writes a model as an MXNet symbol and its arrays."""

from typing import Any

from netfmt.formats.left_out import warn_of_leftovers
from netfmt.formats.mxnet.exporting import rules  # noqa: F401 - importing the rules registers them
from netfmt.formats.mxnet.exporting.layout import Layout
from netfmt.formats.mxnet.exporting.translation import Export, Placement, to_symbol
from netfmt.formats.mxnet.exporting.writer import exports as RULES
from netfmt.formats.options import WriteOptions
from netfmt.message.trace import trace
from netfmt.model.model import Model
from netfmt.model.tensors import Tensors

__all__ = ["RULES", "Export", "Layout", "Placement", "to_checkpoint", "to_symbol"]


def to_checkpoint(model: Model, options: WriteOptions) -> tuple[dict[str, Any], Tensors]:
    """The selected network as a symbol that is ready for JSON, and its tensors under "arg:" and "aux:" keys."""
    export = to_symbol(trace(model, options.selection), options.training)
    warn_of_leftovers("an MXNet checkpoint", model, model.metadata)
    return export.symbol, export.tensors
