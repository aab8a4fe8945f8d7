"""verify finds each kind of fault, at the right level, and nothing in a sound model."""

import io
import zipfile

import h5py
import numpy as np
import onnx
import pytest

import netfmt
from netfmt.report import verify
from tests.support.lenet import lenet
from tests.support.report_models import looped, training

W = "up0/affine/W"


def found(source):
    verdict = verify(source)
    assert verdict.ok == all(finding.level != "error" for finding in verdict.findings)
    return [(finding.level, finding.message) for finding in verdict.findings]


def assert_finds(source, level, words):
    findings = found(source)
    assert any(found_level == level and words in message for found_level, message in findings), findings
    assert findings[0][0] == level


@pytest.mark.parametrize("build", [lenet, training, looped])
def test_a_sound_model_has_no_findings(build, tmp_path):
    netfmt.save(tmp_path / "m.nnp", build())
    assert found(build()) == found(tmp_path / "m.nnp") == []


def functions(model):
    return model.proto.network[0].function


def solver(model):
    return model.proto.optimizer[0].solver


FAULTS = [
    ("error", 'does not declare: "nowhere"', lambda m: functions(m)[1].input.__setitem__(0, "nowhere")),
    ("error", "cycle", lambda m: functions(m)[1].input.__setitem__(0, "y")),
    ("error", 'does not know: "Frobnicate"', lambda m: setattr(functions(m)[1], "type", "Frobnicate")),
    ("error", "Affine", lambda m: m.proto.network[0].variable[0].shape.dim.append(7)),
    ("error", f'missing: "{W}"', lambda m: m.parameters.pop(W)),
    ("error", "missing", lambda m: m.parameters.clear()),
    ("warning", 'unused: "spare"', lambda m: m.parameters.update(spare=np.ones(1))),
    ("error", "stored with shape (4, 3)", lambda m: m.parameters.update({W: m.parameters[W].T})),
    ("error", f'"{W}" has 1 NaN and 1 Inf', lambda m: m.parameters[W].put([0, 1], [np.nan, -np.inf])),
    ("error", "solver state var", lambda m: m.solver_states["opt"][W].tensors["var"].fill(np.inf)),
    ("error", 'fits no parameter: "gone"', lambda m: m.solver_states["opt"].update(gone=netfmt.SolverState())),
    ("error", "not that of its parameter", lambda m: m.solver_states["opt"][W].tensors.update(var=np.ones(2))),
    ("warning", "optimizer that is not in the model", lambda m: m.proto.optimizer.pop()),
    ("warning", "learning rate of 0", lambda m: setattr(solver(m).adam_param, "alpha", 0)),
    ("error", 'does not know: "Adem"', lambda m: setattr(solver(m), "type", "Adem")),
    ("error", "Lamb", lambda m: setattr(solver(m), "type", "Lamb")),
    ("error", "dangling output_variable", lambda m: m.proto.executor[0].output_variable.add(variable_name="z")),
    ("error", "network that is not", lambda m: setattr(m.proto.monitor[0], "network_name", "other")),
    ("warning", "dataset that is not", lambda m: m.proto.dataset.pop()),
    ("warning", "several datasets", lambda m: m.proto.dataset.add(name="digits")),
]


@pytest.mark.parametrize(("level", "words", "spoil"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_a_fault_is_found(level, words, spoil):
    model = training()
    spoil(model)
    assert_finds(model, level, words)


def test_all_faults_are_listed_together():
    model = training()
    model.parameters["down0/affine/b"][0] = np.nan
    del model.parameters[W]
    functions(model)[1].input[0] = "y"
    assert {finding.check for finding in verify(model).findings} == {"graph", "weights", "values"}


def test_one_pass_of_a_loop_lacks_its_weight():
    model = looped()
    del model.parameters["fc[3]/affine/W"]
    assert found(model) == [("error", 'weights are missing: "fc[3]/affine/W"')]


def test_a_bare_graph_is_not_at_fault_for_having_no_weights(tmp_path):
    netfmt.save(tmp_path / "net.nntxt", lenet(), include_params=False)
    assert_finds(tmp_path / "net.nntxt", "warning", "without its weights")


@pytest.fixture(scope="module")
def archive():
    file = io.BytesIO()
    netfmt.save(file, training())
    return file.getvalue()


def test_damage_to_any_member_is_a_finding(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
        for name in zipped.namelist():
            content, damaged = zipped.read(name), bytearray(archive)
            damaged[archive.index(content) + len(content) // 2] ^= 1
            assert_finds(io.BytesIO(damaged), "error", f"{name}: is damaged")


def rezipped(archive, name, edit):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        members = {member: old.read(member) for member in old.namelist()}
        for member, content in (members | {name: edit(members.get(name, b""))}).items():
            new.writestr(member, content)
    return result.getvalue()


def without_attribute(name):
    def edit(content):
        with h5py.File(file := io.BytesIO(content), "r+") as hdf5:
            del hdf5[W].attrs[name]
        return file.getvalue()

    return edit


STORAGE = [
    ("README", bytes, "extra members"),
    ("docs/", bytes, "extra members"),
    ("__MACOSX/._parameter.h5", lambda _: b"junk", "extra members"),
    ("network.nntxt", lambda text: b"\xef\xbb\xbf" + text, "byte order mark"),
    ("network.nntxt", lambda text: text + b"colour: 1\n", "does not know these fields"),
    ("parameter.h5", without_attribute("need_grad"), "need_grad"),
    ("parameter.h5", without_attribute("index"), "index"),
    ("notes.txt", bytes, None),
]


@pytest.mark.parametrize(("name", "edit", "words"), STORAGE)
def test_storage_that_nnabla_rejects(archive, name, edit, words):
    source = io.BytesIO(rezipped(archive, name, edit))
    if words:
        assert_finds(source, "error", words)
    else:
        assert found(source) == []


def test_real_nnabla_rejects_just_that_storage(nnabla, archive, tmp_path):
    paths = [tmp_path / f"{number}.nnp" for number in range(len(STORAGE))]
    for path, (name, edit, _) in zip(paths, STORAGE):
        path.write_bytes(rezipped(archive, name, edit))
    code = """
        import sys
        from nnabla.utils.nnp_graph import NnpLoader
        for path in sys.argv[1:]:
            try:
                NnpLoader(path)
                print("verdict: loads")
            except Exception:
                print("verdict: fails")
    """
    verdicts = [line.split()[1] for line in nnabla.run(code, *paths).splitlines() if line.startswith("verdict")]
    assert verdicts == ["fails" if words else "loads" for _, _, words in STORAGE]


@pytest.mark.parametrize(("name", "words"), [("nowhere", "dangling"), ("y", "cycle")])
def test_onnx_wiring(name, words, tmp_path):
    netfmt.save(path := tmp_path / "m.onnx", lenet())
    proto = onnx.load(path)
    proto.graph.node[1].input[0] = name
    onnx.save(proto, path)
    assert_finds(path, "error", words)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda arrays, key: arrays.pop(key), "missing"),
        (lambda arrays, key: arrays.update({key: np.ones((2, 2), np.float32)}), "(2, 2)"),
    ],
)
def test_mxnet_weights(spoil, words, tmp_path):
    symbol, params = netfmt.save(tmp_path / "m-symbol.json", lenet())
    symbol.rename(moved := tmp_path / "graph.json")
    arrays = netfmt.load(params)
    spoil(arrays.parameters, next(iter(arrays.parameters)))
    netfmt.save(params, arrays)
    assert_finds([moved, params], "error", words)


@pytest.mark.parametrize("values", [-np.inf, [[0, -np.inf], [0, 0]], [np.inf]])
def test_a_mask_of_infinities_is_no_error(values):
    verdict = netfmt.report.verify(netfmt.Model(parameters={"mask": np.array(values, np.float32)}))
    assert verdict.ok
    assert [finding.level for finding in verdict.findings if finding.check == "values"] == ["note"]


@pytest.mark.parametrize("name", ["m.onnx", "m-symbol.json", "m.safetensors", "m.h5", "m.protobuf"])
@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
def test_a_format_without_a_checksum_says_so(tmp_path, name):
    netfmt.save(tmp_path / name, lenet())
    assert_finds(tmp_path / name, "note", "would go unseen")


def test_a_constant_that_nnabla_dropped(nnabla, tmp_path):
    nnabla.run(
        """
        import numpy as np, nnabla as nn
        from nnabla.utils.save import save

        x = nn.Variable([1, 3])
        y = x * nn.Variable.from_numpy_array(np.ones((1, 3)))
        network = {"name": "net", "batch_size": 1, "outputs": {"y": y}, "names": {"x": x}}
        executor = {"name": "run", "network": "net", "data": ["x"], "output": ["y"]}
        save("m.nnp", {"networks": [network], "executors": [executor]})
        save("bare.nnp", {"networks": [network]})
        """,
        cwd=tmp_path,
    )
    assert any("read by Mul2" in finding.message for finding in verify(tmp_path / "bare.nnp").findings)
    (finding,) = verify(tmp_path / "m.nnp").findings
    assert finding.level == "error" and "shape (1, 3), read by Mul2" in finding.message
    np.savez(tmp_path / "constants.npz", **{finding.names[0]: np.ones((1, 3), "f4")})
    assert found([tmp_path / "m.nnp", tmp_path / "constants.npz"]) == []
