"""Ctrl-C while a folder is converted."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.frameworks import ROOT

# Each worker imports this script as __mp_main__.
SCRIPT = """
import os, signal, sys, time
from netfmt.cli import main
from netfmt.conversion import single

def wait_for_press(*_):
    print("waiting", flush=True)
    while not os.path.exists("pressed"):
        time.sleep(0.01)
    return []

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.exit(main(["convert", "models", "out", "--to", "onnx"]))
{in_worker}
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize(
    "in_worker", ["wait_for_press()", "single.publish = wait_for_press"], ids=["starting", "converting"]
)
def test_it_stops_quietly_and_leaves_nothing(folder, in_worker):
    (folder / "models").mkdir()
    for number in range(6):
        shutil.copy("lenet.nnp", f"models/{number}.nnp")
    (folder / "script.py").write_text(SCRIPT.format(in_worker=in_worker))
    command = subprocess.Popen(
        [sys.executable, "script.py"],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    assert command.stdout.readline().startswith(b"waiting")
    os.killpg(command.pid, signal.SIGINT)  # as a terminal does: the command and its workers
    (folder / "pressed").touch()
    _, errors = command.communicate(timeout=120)
    assert (command.returncode, errors) == (130, b"")
    assert not list(folder.glob("out/*"))
