"""inspect, diff and verify, from the command line, on each format."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import netfmt
from tests.support.frameworks import ROOT
from tests.support.lenet import lenet
from tests.support.report_models import looped, residual, training


def save_changed(name, value):
    model = lenet()
    model.parameters["fc2/affine/b"][0] = value
    netfmt.save(name, model)


def test_inspect(cli, model_file):
    page = cli("inspect", model_file)
    assert page.status == 0 and len(page.out.splitlines()) < 40
    assert ", 6, 24, 24) 156 86,400" in page.text and "253,300" in page.text
    cli("inspect", model_file, "--input-shape", "z=1,2").assert_refused('"z"')
    (network,) = cli("inspect", model_file, "--json").data["networks"]
    assert network["inputs"][0]["shape"][1:] == [1, 28, 28]
    assert network["multiply_adds"] == 6 * 24 * 24 * 25 + 16 * 8 * 8 * 150 + 256 * 50 + 50 * 10


def test_inspect_weights(cli, model_file):
    save_changed(model_file, np.nan)
    page = cli("inspect", model_file, "--weights", "--filter", "fc2")
    assert "fc2/affine/b 0 0 0 0 90% 1 █" in page.text and "conv1" not in page.out
    (tensor,) = cli("inspect", model_file, "--filter", "fc2/*/b", "--json").data["tensors"]
    assert tensor["statistics"]["nan"] == 1
    cli("inspect", model_file, "--filter", "lstm").assert_refused("no tensor that matches")


def test_inspect_shows_training_and_loops(cli):
    netfmt.save("training.nnp", training())
    text = cli("inspect", "training.nnp").text
    assert all(part in text for part in ("Adam(alpha=0.001", "at step 3", "digits.csv", "watches y", "max_epoch=5"))
    netfmt.save("looped.nnp", looped())
    assert "┌ 5 times │ start RepeatStart (B, 3) │ fc Affine (B, 3) 45 45" in cli("inspect", "looped.nnp").text


def test_inspect_keeps_a_large_network_to_a_screen(cli):
    netfmt.save("deep.nnp", residual(40))
    page = cli("inspect", "deep.nnp").out
    assert len(page.splitlines()) < 50 and "180 more" in page
    assert cli("inspect", "deep.nnp", "--all").out.count("(B, 4)") == 80


def test_diff(cli, model_file):
    other = f"other-{model_file}"
    save_changed(other, 0)
    assert cli("diff", model_file, other).status == 0
    save_changed(other, 0.25)
    outcome = cli("diff", model_file, other)
    assert outcome.status == 1 and '"fc2/affine/b" 1 of 10 0.25 1' in outcome.text
    assert cli("diff", model_file, other, "--atol", 0.25).status == 0
    save_changed(other, np.nan)
    assert cli("diff", model_file, other, "--json").data["differences"][0]["distance"]["largest"] == "NaN"
    cli("diff", model_file).assert_refused("two files")


def test_diff_sees_an_argument(cli, model_file):
    model = lenet()
    model.proto.network[0].function[-1].softmax_param.axis = 0
    netfmt.save(f"other-{model_file}", model)
    (difference,) = cli("diff", model_file, f"other-{model_file}", "--json").data["differences"]
    assert difference["what"].startswith("axis: ")


def test_diff_across_formats(cli):
    comparison = cli("diff", "lenet.nnp", "lenet-symbol.json", "--json").data
    assert comparison["compared"] == 8 and [each["where"] for each in comparison["differences"]] == ["format"]
    for name in ("w.h5", "w.safetensors"):
        netfmt.save(name, netfmt.Model(parameters=lenet().parameters))
    assert cli("diff", "w.h5", "w.safetensors").status == 0


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_diff_as_the_driver_of_git(cli):
    def git(*argv):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment |= {"PYTHONPATH": str(ROOT), "GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.run(["git", *argv], env=environment, capture_output=True, text=True, check=True).stdout

    git("init")
    git("config", "diff.netfmt.command", f"{shlex.quote(sys.executable)} -m netfmt diff --git --")
    Path(".gitattributes").write_text("*.nnp diff=netfmt\n")
    for name in ("gone.nnp", "-broken.nnp"):
        shutil.copy("lenet.nnp", name)
    git("add", "--", "*.nnp")
    assert git("diff", "--cached", "lenet.nnp").split() == ["netfmt", "diff", "lenet.nnp", "new", "file"]
    save_changed("lenet.nnp", 1)
    Path("gone.nnp").unlink()
    Path("-broken.nnp").write_text("")
    out = git("diff")
    assert all(part in out for part in ("cannot compare", "deleted", "fc2/affine/b"))


def test_verify(cli, model_file):
    outcome = cli("verify", model_file)
    assert (outcome.status, outcome.err) == (0, "") and f"{model_file}: OK" in outcome.out
    assert ("would go unseen" in outcome.text) == (model_file != "lenet.nnp")
    save_changed(model_file, np.inf)
    outcome = cli("verify", model_file)
    assert outcome.status == 1 and 'error weight "fc2/affine/b" has 1 Inf' in outcome.text
    assert cli("verify", model_file, "--json").data["ok"] is False
