"""Writes a model as an MXNet symbol and its arrays."""

from netfmt.formats.mxnet.exporting import rules  # noqa: F401 - importing the rules registers them
from netfmt.formats.mxnet.exporting.translation import Export, Placement, to_symbol
from netfmt.formats.mxnet.exporting.writer import exports as RULES
from netfmt.formats.mxnet.layout import Layout

__all__ = ["RULES", "Export", "Layout", "Placement", "to_symbol"]
