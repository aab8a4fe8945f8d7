"""Install netfmt in an environment of its own, then inspect, convert and run a small model: `python tools/demo.py`."""

import subprocess
from pathlib import Path

from setup.environments import ROOT, environment, require_supported_python

MAKE_INPUT = "import numpy; numpy.save('x.npy', numpy.random.default_rng(0).random((2, 1, 28, 28), 'float32'))"
COMMANDS = [
    "inspect lenet.nnp",
    "convert lenet.nnp lenet.onnx",
    "run lenet.onnx -i x=x.npy -o out.npz",
    "convert lenet.onnx back.nnp",
]


def main_job(python: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run([python, ROOT / "tests" / "support" / "lenet.py", "lenet.nnp"], cwd=folder, check=True)
    subprocess.run([python, "-c", MAKE_INPUT], cwd=folder, check=True)
    for command in COMMANDS:
        print(f"\n$ netfmt {command}", flush=True)
        subprocess.run([python.with_name("netfmt"), *command.split()], cwd=folder, check=True)


def main() -> None:
    require_supported_python()
    python, folder = environment("demo", ["-e", "."]), ROOT / "build" / "demo"
    main_job(python, folder)
    print(f"\nThe files are in {folder}, and the command is {python.with_name('netfmt')}")


if __name__ == "__main__":
    main()
