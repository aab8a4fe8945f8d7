"""Converts MXNet symbols into programs."""

from netfmt.formats.mxnet.importing import rules  # noqa: F401 - importing the rules registers them
from netfmt.formats.mxnet.importing.book import imports as RULES
from netfmt.formats.mxnet.importing.boundary import Boundary
from netfmt.formats.mxnet.importing.convert import Imported, import_symbol, infer_types
from netfmt.formats.mxnet.importing.parameters import Origin

__all__ = ["RULES", "Boundary", "Imported", "Origin", "import_symbol", "infer_types"]
