"""Set up netfmt, nnabla, MXNet and PyTorch, each in an environment, and run the tests: `python tools/test.py`.

Arguments go to pytest. NNABLA_PYTHON, MXNET_PYTHON and TORCH_PYTHON name interpreters to use instead.
"""

import os
import platform
import subprocess
import sys

from setup.environments import ROOT, environment, find_python, require_supported_python

# Each framework: the Python that it needs, and what to install.
FRAMEWORKS = {
    "nnabla": ("3.10", [["nnabla==1.39.0", "onnx==1.13.1"], ["--no-deps", "nnabla-converter==1.39.0"]]),
    "mxnet": ("3.11", [["-e", ".[mxnet]", "pytest"]]),
    "torch": ("3.11", [["torch==2.13.0", "safetensors", "numpy"]]),
}


def set_up(name: str) -> str | None:
    """Point <NAME>_PYTHON at the framework, or return the reason why it is out of reach."""
    variable = f"{name.upper()}_PYTHON"
    if os.environ.get(variable):
        return None
    version, installs = FRAMEWORKS[name]
    python = find_python(version)
    if python is None:
        return f"it needs Python {version}. Run `uv python install {version}` or `pyenv install {version}`"
    try:
        interpreter = environment(name, *installs, python=python)
        subprocess.run([interpreter, "-c", f"import {name}"], check=True, capture_output=True)
    except subprocess.CalledProcessError:
        return f"it does not install or import on {platform.system()} {platform.machine()}. Use x86-64 Linux"
    os.environ[variable] = str(interpreter)
    return None


def main() -> int:
    require_supported_python()
    python = environment("dev", ["-e", ".[dev]"])
    skipped = {name: reason for name in FRAMEWORKS if (reason := set_up(name))}
    status = subprocess.run([python, "-m", "pytest", "-q", "-n", "auto", *sys.argv[1:]], cwd=ROOT).returncode
    # netfmt.gluon imports MXNet, so its tests run in that interpreter.
    if "mxnet" not in skipped and not sys.argv[1:]:
        status |= subprocess.run([os.environ["MXNET_PYTHON"], "-m", "pytest", "-q", "tests/gluon"], cwd=ROOT).returncode
    for name, reason in skipped.items():
        print(
            f"\n{'!' * 80}\nSKIPPED every test against real {name}: {reason}, or set {name.upper()}_PYTHON.\n{'!' * 80}"
        )
    must_run_all = os.environ.get("CI") == "true" and platform.machine().lower() in ("x86_64", "amd64")
    return status or int(must_run_all and bool(skipped))


if __name__ == "__main__":
    sys.exit(main())
