"""Imports point down one list, and spokes never import each other."""

import ast

import pytest

from tests.support.frameworks import ROOT

# Top first. Names on one line may import each other.
LAYERS = [
    "__main__",
    "cli",
    "gluon",
    "report conversion",
    "checkpoint",
    "api runtime network",
    "formats",
    "builders solvers initializer",
    "message data",
    "graph functions",
    "model schema io",
    "errors limits",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
SPOKES = {"nnp", "onnx", "mxnet", "weights", "torch", "nnb"}
HOMES = {"mxnet": {"gluon"}, "onnxruntime": {"runtime"}, "nnabla": set(), "torch": set()}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    package = ROOT / "netfmt"
    modules = [path for path in package.rglob("*.py") if path != package / "__init__.py"]
    return [(path.relative_to(package).with_suffix("").parts, name) for path in modules for name in imported_by(path)]


def test_imports_point_down(imports):
    ours = [(user, name) for user, name in imports if name[0] == "netfmt" and name[1:] != ["__version__"]]
    assert [(user, name) for user, name in ours if DEPTH[name[1]] < DEPTH[user[0]]] == []


def test_spokes_do_not_import_each_other(imports):
    between = [(user, name) for user, name in imports if user[0] == "formats" and name[:2] == ["netfmt", "formats"]]
    assert [(user, name) for user, name in between if user[1] in SPOKES and name[2] in SPOKES - {user[1]}] == []


def test_each_framework_is_imported_in_one_place(imports):
    assert [(user, name) for user, name in imports if name[0] in HOMES and user[0] not in HOMES[name[0]]] == []
