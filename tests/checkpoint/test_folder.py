import itertools
import math
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import netfmt
from netfmt.checkpoint import CheckpointFolder, ModelSaver, SaverCollection


class Agent:
    def __init__(self, value=0):
        self.models = [netfmt.Model(parameters={"w": np.full(2, value, np.float32)}) for _ in range(2)]
        self.savers = SaverCollection(map(ModelSaver, ("online", "target"), self.models))

    @property
    def values(self):
        return [model.parameters["w"][0] for model in self.models]


def steps(folder):
    return [checkpoint.step for checkpoint in folder.checkpoints()]


def test_the_latest_step_is_restored_by_number_and_not_by_name(tmp_path):
    folder = CheckpointFolder(tmp_path / "new")
    assert folder.latest() is None
    with pytest.warns(netfmt.NetfmtWarning, match="holds the later step 100000000, so step 9 is not the latest"):
        for step in (99_999_999, 100_000_000, 9):
            folder.save(step, Agent(step % 7).savers)
    agent = Agent()
    assert folder.restore(agent.savers).step == 100_000_000
    assert agent.values == [100_000_000 % 7] * 2
    folder.restore(agent.savers, step=9)
    assert agent.values == [2, 2]
    with pytest.raises(netfmt.UsageError, match="no complete checkpoint of step 4"):
        folder.restore(agent.savers, step=4)


@pytest.mark.parametrize(("mode", "best"), [("min", 2), ("max", 3)])
def test_the_last_and_the_best_are_kept(tmp_path, mode, best):
    (tmp_path / "notes.txt").write_text("mine")
    folder = CheckpointFolder(tmp_path, keep_last=2, keep_best="loss", mode=mode)
    for step, loss in enumerate([math.nan, 3, 1, 9, 4, 5]):
        folder.save(step, Agent().savers, {"loss": loss})
    assert steps(folder) == [best, 4, 5]
    assert folder.best().step == best
    assert len(list(tmp_path.iterdir())) == 7


def test_a_checkpoint_that_lost_a_file_is_passed_over_and_left_alone(tmp_path):
    folder = CheckpointFolder(tmp_path)
    folder.save(1, Agent().savers)
    lost, remaining = folder.save(2, Agent().savers).files
    lost.unlink()
    with pytest.warns(netfmt.NetfmtWarning, match="damaged"):
        assert folder.latest().step == 1
        folder.save(3, Agent().savers)
    assert remaining.exists()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("keep_last", "kept"), [(None, [200, 300, 400, 900, 1000]), (3, [200, 300, 400])])
def test_a_run_that_went_back_resumes_from_its_new_steps(tmp_path, keep_last, kept):
    def folder():
        return CheckpointFolder(tmp_path, keep_last=keep_last)

    for step in (200, 900, 1000):
        folder().save(step, Agent(step).savers)
    folder().restore(Agent().savers, step=200)
    assert folder().latest().step == 1000
    for step in (300, 400):
        folder().save(step, Agent(step).savers)
    agent = Agent()
    assert (steps(folder()), folder().restore(agent.savers).step, agent.values) == (kept, 400, [400, 400])


def test_looking_at_an_old_step_abandons_nothing(tmp_path):
    folder = CheckpointFolder(tmp_path, keep_last=3)
    for step in (1, 2, 3):
        folder.save(step, Agent().savers)
    folder.restore(Agent().savers, step=1)
    folder.save(4, Agent().savers)
    assert steps(folder) == [2, 3, 4]


@pytest.mark.parametrize("unreadable", ["run", "run/step-00000001.json"])
def test_what_cannot_be_read_is_not_taken_for_an_empty_folder(tmp_path, unreadable):
    (link := tmp_path / unreadable).parent.mkdir(exist_ok=True)
    link.symlink_to(link)  # Permissions would not stop root.
    with pytest.raises(netfmt.FileError, match="symbolic links"):
        CheckpointFolder(tmp_path / "run").latest()


def test_a_checkpoint_that_the_first_release_wrote():
    model, folder = netfmt.Model(), CheckpointFolder(Path(__file__).with_name("data") / "manifest-1")
    checkpoint = folder.restore(ModelSaver("net", model))
    assert (checkpoint.step, checkpoint.metrics) == (7, {"loss": 0.25})
    assert model.parameters["w"].tolist() == [0, 1, 2]


def test_an_error_in_a_saver_leaves_nothing(tmp_path):
    agent = Agent()
    agent.models[1].parameters["text"] = np.array(["a"])
    with pytest.raises(netfmt.NetfmtError):
        CheckpointFolder(tmp_path).save(1, agent.savers)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("step", [1, 2])
def test_a_kill_before_any_file_operation_leaves_the_old_checkpoint_or_the_new(tmp_path, step):
    seen = set()
    for fatal in itertools.count():
        folder = CheckpointFolder(tmp_path / str(fatal), keep_last=1)
        folder.save(1, Agent(10).savers)
        if not (child := os.fork()):
            operations = itertools.count()

            def kill(event, _, operations=operations, fatal=fatal):
                if event in ("open", "os.rename", "os.remove", "os.rmdir") and next(operations) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)

            try:
                sys.addaudithook(kill)
                folder.save(step, Agent(20).savers)
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        agent = Agent()
        seen.add((folder.restore(agent.savers).step, *agent.values))
        folder.save(3, agent.savers)
        assert len(list(folder.path.iterdir())) == 2
        if not killed:
            break
    assert seen == {(1, 10, 10), (step, 20, 20)}


def test_a_link_to_a_missing_disk_is_not_taken_for_an_empty_folder(tmp_path):
    (tmp_path / "runs").symlink_to(tmp_path / "unmounted")
    with pytest.raises(netfmt.FileError, match="is a link to a folder that is not there"):
        CheckpointFolder(tmp_path / "runs" / "first").latest()
