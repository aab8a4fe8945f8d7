"""Checkpoints and training for live MXNet Gluon objects. The only package that imports mxnet."""

from netfmt.gluon import _installed  # noqa: F401
from netfmt.gluon.arrays import clip_between, clip_gradients, global_norm, to_ndarray, to_numpy
from netfmt.gluon.blocks import to_gluon
from netfmt.gluon.capture import from_gluon
from netfmt.gluon.learner import BatchResult, Learner
from netfmt.gluon.savers import NnpSaver, OnnxSaver, ParameterDictSaver
from netfmt.gluon.state import load_states
from netfmt.gluon.symbols import export_mode

__all__ = [
    "BatchResult",
    "Learner",
    "NnpSaver",
    "OnnxSaver",
    "ParameterDictSaver",
    "clip_between",
    "clip_gradients",
    "export_mode",
    "from_gluon",
    "global_norm",
    "load_states",
    "to_gluon",
    "to_ndarray",
    "to_numpy",
]
