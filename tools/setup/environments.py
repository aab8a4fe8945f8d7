"""Virtual environments under .envs/, made with nothing but the standard library and pip."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def interpreter_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def environment(name: str, *installs: list[str], python: str = sys.executable) -> Path:
    """The interpreter of an environment in which `pip install` has run with each list of arguments."""
    folder = ROOT / ".envs" / name
    interpreter = interpreter_in(folder)
    stamp = folder / "recipe"
    recipe = hashlib.sha256(repr((ROOT, installs)).encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not (stamp.exists() and stamp.read_text() == recipe and interpreter.exists()):
        print(f"Setting up .envs/{name} ...", file=sys.stderr, flush=True)
        subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
        for arguments in installs:
            subprocess.run([interpreter, "-m", "pip", "install", "--quiet", *arguments], cwd=ROOT, check=True)
        stamp.write_text(recipe)
    return interpreter


def find_python(version: str) -> str | None:
    """An interpreter of a version such as "3.10": on the PATH, in pyenv, or known to uv."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [sys.executable, shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    if shutil.which("uv"):
        candidates.append(subprocess.run(["uv", "python", "find", version], capture_output=True, text=True).stdout)
    for candidate in filter(None, (str(candidate or "").strip() for candidate in candidates)):
        # A pyenv shim is on the PATH even when its version is not selected, and then fails.
        if subprocess.run([candidate, "-V"], capture_output=True, text=True).stdout.startswith(f"Python {version}."):
            return candidate
    return None


def require_supported_python() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this script is the first thing that an old Python runs
        sys.exit("netfmt needs Python 3.11 or later.")
