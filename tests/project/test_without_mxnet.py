"""netfmt.gluon says what to install."""

import sys

import pytest

from tests.support.frameworks import Framework

IMPORT = """
import sys
import netfmt
{set_up}
try:
    import netfmt.gluon
except ImportError as error:
    assert isinstance(error, netfmt.NetfmtError)
    print(error)
"""


@pytest.mark.parametrize(
    ("set_up", "cause"),
    [("sys.modules['mxnet'] = None", "ModuleNotFoundError"), ("sys.path.insert(0, '.')", "no attribute 'bool'")],
    ids=["absent", "too old for NumPy"],
)
def test_the_error_says_what_to_install(set_up, cause, tmp_path):
    (tmp_path / "mxnet.py").write_text("raise AttributeError(\"module 'numpy' has no attribute 'bool'.\\nMore\")")
    [message] = Framework(sys.executable).run(IMPORT.format(set_up=set_up), cwd=tmp_path).splitlines()
    assert 'pip install ".[mxnet]"' in message
    assert cause in message
