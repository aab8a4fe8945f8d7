"""Blending checkpoints, and how a Model shows itself."""

from xml.etree import ElementTree

import numpy as np
import pytest

import netfmt
from netfmt.report import blend
from tests.support.report_models import hostile, training


def weights(**arrays):
    return netfmt.Model(parameters=arrays)


def test_blend_of_files_and_models(tmp_path):
    a, b = weights(w=np.float16([60000, 1])), weights(w=np.float16([60000, 5]))
    netfmt.save(tmp_path / "b.safetensors", b)
    mean = blend([a, tmp_path / "b.safetensors"]).parameters["w"]
    assert (mean.tolist(), mean.dtype) == ([60000, 3], np.float16)
    assert blend([a, b], [3, 1]).parameters["w"].tolist() == [60000, 2]
    assert a.parameters["w"].tolist() == [60000, 1]


def test_blend_keeps_the_graph_and_says_what_it_leaves():
    with pytest.warns(netfmt.NetfmtWarning, match="solver state"):
        blended = blend([training(), training()])
    assert blended.proto == training().proto and not blended.solver_states
    with pytest.warns(netfmt.NetfmtWarning, match='"steps" differ'):
        assert blend([weights(steps=[1]), weights(steps=[9])]).parameters["steps"] == [1]


@pytest.mark.parametrize(
    ("sources", "shares", "words"),
    [
        ([], None, "one or more"),
        ("a.nnp", None, "list"),
        ([weights(w=[1.0])] * 2, [1], "2 finite weights"),
        ([weights(w=[1.0])] * 2, [1, -1], "sum"),
        ([weights(w=[1.0]), weights(v=[1.0])], None, '"v", "w"'),
        ([weights(w=[1.0]), weights(w=[1.0, 2.0])], None, "model 2.*shape"),
    ],
)
def test_blend_refuses(sources, shares, words):
    with pytest.raises(netfmt.NetfmtError, match=words):
        blend(sources, shares)


def test_repr():
    assert repr(training()).splitlines() == [
        "<netfmt.Model: 31 parameters in 4 tensors, 124 B",
        '  network "net": 5 layers',
        '  executor "run": x (-1, 3) -> y (-1, 3)',
        '  optimizer "opt": Adam, step 3>',
    ]


def test_names_stay_text():
    assert all(line.isprintable() for line in repr(hostile()).split("\n"))
    page = ElementTree.fromstring(hostile()._repr_html_())
    assert page.find(".//b") is None and "<b>&amp;" in "".join(page.itertext())
