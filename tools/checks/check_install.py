"""Install netfmt as a user would, and use it outside the checkout: `python tools/checks/check_install.py [PART ...]`.

`base` runs the main job from a wheel and a git URL, each on the newest Python at hand with the newest libraries, and on
the oldest that pyproject.toml declares. `refusals` shows that a job whose extra is missing names that extra. Each extra
is a part too: it is installed alone in a fresh environment, and does its job. By default, all parts run.
"""

import argparse
import http.client
import itertools
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from demo import main_job
from setup.environments import ROOT, find_python, interpreter_in

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]

URL_JOB = """
import netfmt
netfmt.save("memory://old/lenet.nnp", netfmt.load("lenet.nnp"))
netfmt.convert("memory://old/lenet.nnp", "memory://new/lenet.onnx")
assert netfmt.load("memory://new/lenet.onnx").parameters["conv1/conv/W"].shape == (6, 1, 5, 5)
"""
IMAGE_JOB = """
import numpy as np, PIL.Image, netfmt, netfmt.cli
pixels = np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8)
PIL.Image.fromarray(pixels).save("digit.png")
assert netfmt.cli.main("run lenet.nnp -i x=digit.png -o out.npz".split()) == 0
expected = netfmt.run("lenet.nnp", {"x": pixels[None, None] / np.float32(255)})
np.testing.assert_allclose(np.load("out.npz")["y"], expected["y"], rtol=1e-5)
"""
DASK_JOB = """
import os, distributed, netfmt.cli
with distributed.LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
    assert netfmt.cli.main(["convert", ".", "fleet", "--to", "onnx", "--dask", cluster.scheduler_address]) == 0
    assert cluster.scheduler.n_tasks and os.path.exists("fleet/lenet.onnx")
"""
REFERENCE_JOB = """
import netfmt
print(summary := netfmt.convert("lenet.nnp", "lenet.onnx", reference="auto").check.summary)
assert "in real nnabla" in summary
"""
GLUON_JOB = """
import mxnet as mx, numpy as np, netfmt, netfmt.gluon
x = np.random.default_rng(0).random((2, 1, 28, 28), np.float32)
y = netfmt.gluon.to_gluon(netfmt.load("lenet.nnp"))(mx.nd.array(x))
np.testing.assert_allclose(y.asnumpy(), netfmt.run("lenet.nnp", {"x": x})["y"], rtol=1e-4)
"""

# For each extra but `dev`, the arguments of a Python that needs it.
NEEDS = {
    "mxnet": "-c 'import netfmt.gluon'",
    "view": "-m netfmt view lenet.nnp --no-browser",
    "remote": "-m netfmt inspect memory://lenet.nnp",
    "dask": "-m netfmt convert . fleet --to onnx --dask inproc://scheduler",
    "reference": "-m netfmt convert lenet.nnp lenet.onnx --reference auto",
    "images": "-m netfmt run lenet.nnp -i x=digit.png",
}


@dataclass
class Installation:
    """A fresh environment, and a folder that holds lenet.nnp."""

    python: Path
    folder: Path

    def run(self, *arguments: str | Path) -> None:
        subprocess.run([self.python, *arguments], cwd=self.folder, check=True)


@contextmanager
def installed(python: str, *requirements: str) -> Iterator[Installation]:
    print(f"\n=== {' '.join(requirements)} on {python}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([python, "-m", "venv", Path(scratch, "env")], check=True)
        installation = Installation(interpreter_in(Path(scratch, "env")), Path(scratch, "job"))
        installation.folder.mkdir()
        installation.run("-m", "pip", "install", "-q", "--no-compile", *requirements)
        installation.run(ROOT / "tests" / "support" / "lenet.py", "lenet.nnp")
        yield installation


def check_refusals(bare: Installation) -> None:
    (bare.folder / "digit.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    for extra in sorted(PROJECT["optional-dependencies"].keys() - {"dev"}):
        command = [bare.python, *shlex.split(NEEDS[extra])]
        done = subprocess.run(command, cwd=bare.folder, capture_output=True, text=True, timeout=120)
        message = done.stderr.strip().rpartition("\n")[2]
        print(f"without {extra}: {message}", flush=True)
        assert done.returncode and "pip install" in message and f"[{extra}]" in message, done.stderr


def view_job(installation: Installation) -> None:
    command = [installation.python, *shlex.split(NEEDS["view"])]
    with subprocess.Popen(command, cwd=installation.folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            (address,) = re.findall(r"http://(127\.0\.0\.1:\d+)", server.stdout.readline())
            connection = http.client.HTTPConnection(address, timeout=60)
            connection.request("GET", "/")
            assert b"lenet.nnp" in connection.getresponse().read()
        finally:
            server.terminate()


def dev_job(installation: Installation) -> None:
    """Collecting imports every test module, and so the packages that they need."""
    installation.run("-m", "pytest", "--collect-only", "-qqq", "-p", "no:cacheprovider", ROOT / "tests")
    for tool in ("ruff", "mypy"):
        installation.run("-m", tool, "--version")


JOBS = {
    "mxnet": lambda installation: installation.run("-c", GLUON_JOB),
    "view": view_job,
    "remote": lambda installation: installation.run("-c", URL_JOB),
    "dask": lambda installation: installation.run("-c", DASK_JOB),
    "reference": lambda installation: installation.run("-c", REFERENCE_JOB),
    "images": lambda installation: installation.run("-c", IMAGE_JOB),
    "dev": dev_job,
}


def check(part: str, wheel: Path, newest: str, oldest: str) -> None:
    if part == "base":
        oldest_libraries = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
        setups = [(newest, []), (oldest, oldest_libraries)]
        for (python, pins), package in itertools.product(setups, [str(wheel), f"git+{ROOT.as_uri()}"]):
            with installed(python, package, *pins) as installation:
                main_job(installation.python, installation.folder)
    elif part == "refusals":
        with installed(newest, str(wheel)) as installation:
            check_refusals(installation)
    else:
        # MXNet's NumPy has no wheels for later Pythons.
        with installed(oldest if part == "mxnet" else newest, f"{wheel}[{part}]") as installation:
            JOBS[part](installation)


def main() -> None:
    every_part = ["base", "refusals", *PROJECT["optional-dependencies"]]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(every_part))
    parts = parser.parse_args().parts or every_part
    if unknown := set(parts) - set(every_part):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    floor = int(re.findall(r"\d+", PROJECT["requires-python"])[1])
    newest = next(filter(None, (find_python(f"3.{minor}") for minor in range(floor + 9, floor - 1, -1))))
    oldest = find_python(f"3.{floor}") or sys.exit(f"This check needs Python 3.{floor}.")
    os.environ.pop("PYTHONPATH", None)  # it could put the checkout ahead of what was installed
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, ROOT], check=True)
        (wheel,) = Path(scratch).glob("netfmt-*-py3-none-any.whl")
        for part in parts:
            try:
                check(part, wheel, newest, oldest)
            except (AssertionError, subprocess.SubprocessError) as error:
                print(f"{part} failed: {error}", flush=True)
                failed.append(part)
    if failed:
        sys.exit(f"\nFailed: {', '.join(failed)}.")
    print(f"\nPassed: {', '.join(parts)}.")


if __name__ == "__main__":
    main()
