"""Solver state in every form, against what nnabla 1.39 recorded."""

import json

import numpy as np
import pytest

import netfmt
from tests.support.nnp_samples import DATA, adder, content, full, loaded, members, saved

pytestmark = pytest.mark.filterwarnings("error")
RECORDED = {name: (3, tensors) for name, tensors in json.loads((DATA / "state.json").read_text()).items()}


def plain(states):
    return {name: (s.t, {key: array.tolist() for key, array in s.tensors.items()}) for name, s in states.items()}


@pytest.mark.parametrize("name", ["state-h5.nnp", "state-protobuf.nnp", "state-inline.nntxt"])
def test_w_never_gets_the_state_of_w2(name):
    model = netfmt.load(DATA / name)
    assert plain(model.solver_states["main_opt"]) == RECORDED
    assert [len(optimizer.solver.states) for optimizer in model.proto.optimizer] == [0]
    assert content(loaded(saved(model))) == content(model)


@pytest.mark.parametrize("name", ["solver.h5", "solver.protobuf"])
def test_a_bare_file_joins_the_one_optimizer_that_fits(name):
    assert plain(netfmt.load(DATA / name).solver_states["optimizer"]) == RECORDED
    graph = netfmt.load(DATA / "state-h5.nnp")
    joined = loaded((DATA / name).read_bytes(), saved(graph, include_solver_state=False))
    assert content(joined) == content(graph)


def test_a_bare_file_that_fits_no_optimizer_says_where_it_went():
    with pytest.warns(netfmt.NetfmtWarning, match=r'0 fit it. It is in solver_states\["optimizer"\]'):
        model = loaded(saved(full()), (DATA / "solver.h5").read_bytes())
    assert list(model.solver_states) == ["main_opt", "optimizer"]


@pytest.mark.parametrize("extension", [".h5", ".protobuf", ".nntxt", ".nnp"])
def test_state_alone_survives(extension):
    model = netfmt.Model(solver_states={"optimizer": full().solver_states["main_opt"]})
    assert content(loaded(saved(model, extension))) == content(model)


@pytest.mark.parametrize(("optimizer", "parameter"), [("a_b.c", "w"), ("../up", "w"), ("opt", "/a//w"), ("", "t")])
def test_any_names_keep_their_state(optimizer, parameter):
    model = adder()
    model.solver_states[optimizer] = {parameter: netfmt.SolverState(5, {"m": np.ones(2, "f4")})}
    assert content(loaded(data := saved(model))) == content(model)
    assert not any(".." in name for name in members(data))


@pytest.mark.parametrize("state", [netfmt.SolverState(-1), netfmt.SolverState(1.5), netfmt.SolverState(1, {"t": 1})])
def test_an_impossible_state_is_refused(state):
    with pytest.raises(netfmt.UsageError, match='"w"'):
        saved(netfmt.Model(solver_states={"opt": {"w": state}}))


def test_nnabla_restores_what_we_write(nnabla, tmp_path):
    model, bare = netfmt.load(DATA / "state-h5.nnp"), netfmt.load(DATA / "solver.h5")
    netfmt.save(tmp_path / "both.nnp", model)
    netfmt.save(tmp_path / "both.protobuf", model)
    netfmt.save(tmp_path / "solver.protobuf", bare)
    with pytest.warns(netfmt.NetfmtWarning, match='nnabla gives "w" the solver state of longer names'):
        saved(bare, ".h5")
    del model.solver_states["main_opt"]["w"], bare.solver_states["optimizer"]["w"]
    netfmt.save(tmp_path / "one.nnp", model)
    netfmt.save(tmp_path / "solver.h5", bare)
    code = """
        import json
        from nnabla.utils.load import load

        def states(solver):
            items = solver.get_states().items()
            return {name: (int(s.t), {key: v.d.tolist() for key, v in s.pstate.items()}) for name, s in items}

        found = {}
        for name in ("both.nnp", "both.protobuf", "one.nnp", "solver.protobuf", "solver.h5"):
            is_bare = name.startswith("solver")
            info = load(["one.nnp" if is_bare else name], prepare_data_iterator=False)
            solver = info.optimizers["main_opt"].solver
            if is_bare:
                solver.load_states(name)
            found[name] = states(solver)
        json.dump(found, open("found.json", "w"))
    """
    nnabla.run(code, cwd=tmp_path)
    for name, states in json.loads((tmp_path / "found.json").read_text()).items():
        for parameter in ["w2"] if name in ("one.nnp", "solver.h5") else RECORDED:
            assert tuple(states[parameter]) == RECORDED[parameter], name
    assert "main_opt_Adam_optimizer.h5.optimizer" in members((tmp_path / "one.nnp").read_bytes())
