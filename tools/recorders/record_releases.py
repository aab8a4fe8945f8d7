"""Records the tiny files in tests/formats/nnp/data with a real nnabla release.

Run it once in each interpreter: `PYTHON tools/recorders/record_releases.py`. The committed files come from
nnabla 1.14.0, 1.20.1
and 1.30.0 under Python 3.7 (with numpy 1.21 and protobuf<3.20), and from 1.39.0 under Python 3.10.
"""

import json
from pathlib import Path

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
from nnabla.utils.save import save

DATA = Path(__file__).resolve().parents[2] / "tests" / "formats" / "nnp" / "data"


def training(loss, names, solver):
    """The contents dict for a network that `solver` trains."""
    dataset = {"name": "data", "uri": "", "cache_dir": "", "variables": names, "shuffle": False, "batch_size": 2}
    schedule = {"weight_decay": 0, "lr_decay": 1, "lr_decay_interval": 1, "update_interval": 1}
    return {
        "networks": [{"name": "train", "batch_size": 2, "outputs": {"loss": loss}, "names": names}],
        "datasets": [{**dataset, "no_image_normalization": True}],
        "optimizers": [{"name": "main_opt", "solver": solver, "network": "train", "dataset": "data", **schedule}],
    }


def record_graph():
    """One graph as text and as binary, with what this release computes from it."""
    random = np.random.RandomState(0)
    x = nn.Variable.from_numpy_array(random.randn(2, 1, 6, 6).astype("f4"))
    h = F.leaky_relu(PF.convolution(x, 2, (3, 3), pad=(1, 1), name="conv", rng=random), 0.25)
    h = F.softplus(F.average_pooling(h, (2, 2), pad=(1, 1), including_pad=False))
    y = F.top_k_data(PF.affine(F.reshape(h, (2, 32)), 5, name="fc", rng=random), 2)
    solver = S.Adam(alpha=0.5)
    solver.set_parameters(nn.get_parameters())
    shifted = F.random_shift(y, shifts=(1,), base_axis=1, seed=7)
    contents = training(shifted, {"x": x}, solver)
    contents["networks"].append({"name": "net", "batch_size": 2, "outputs": {"y": y}, "names": {"x": x}})
    contents["executors"] = [{"name": "runtime", "network": "net", "data": ["x"], "output": ["y"]}]
    stem = str(DATA / f"release-{nn.__version__}")
    save(f"{stem}.nntxt", contents)
    save(f"{stem}.protobuf", contents, include_params=True)
    y.forward()
    np.savez(f"{stem}.npz", x=x.d, y=y.d)


def record_solver_state():
    """Adam after three steps on `w` and `w2`, in every form."""
    nn.clear_parameters()
    x = nn.Variable.from_numpy_array(np.array([[1, 2], [3, 5]], "f4"))
    w, w2 = (nn.parameter.get_parameter_or_create(n, (1, 2), np.full((1, 2), len(n), "f4")) for n in ("w", "w2"))
    loss = x * w + (x * w2) ** 2
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())
    for _ in range(3):
        solver.zero_grad()
        loss.forward()
        loss.backward()
        solver.update()
    contents = training(loss, {"x": x}, solver)
    for form in (".h5", ".protobuf"):
        stem = str(DATA / f"state-{form[1:]}")
        save(f"{stem}.nnp", contents, include_solver_state=True, solver_state_format=form, parameter_format=form)
        solver.save_states(str(DATA / f"solver{form}"))
    save(str(DATA / "state-inline.nntxt"), contents, include_params=True, include_solver_state=True)
    states = {name: {k: v.d.tolist() for k, v in s.pstate.items()} for name, s in solver.get_states().items()}
    (DATA / "state.json").write_text(json.dumps(states, sort_keys=True) + "\n")


if __name__ == "__main__":
    if nn.__version__ == "1.39.0":
        record_solver_state()
    else:
        record_graph()
