"""Finds the interpreters that have the real frameworks, or has uv build them."""

import importlib.util
import logging
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from netfmt.errors import UsageError, option
from netfmt.formats.registry import FORMATS
from netfmt.formats.validation import as_path
from netfmt.io.files import PathLike, reporting

References = PathLike | Sequence[PathLike]

TITLES = {each.framework: each.title for each in FORMATS if each.framework}

# The Python that each framework has wheels for, and what to install. The first is the framework.
_RECIPES = {
    "nnabla": ("3.10", ("nnabla==1.39.0",)),
    "mxnet": ("3.11", ("mxnet==1.9.1", "numpy==1.23.5")),
    "torch": ("3.11", ("torch==2.13.0", "safetensors", "numpy")),
}
_NO_WHEEL = ("no wheels with a matching", "no usable wheels", "wheel for the current platform")


@dataclass(frozen=True)
class Interpreter:
    """`command` starts a Python. `name` is what a message calls it."""

    name: str
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict)

    def drive(self, *arguments: str, folder: str) -> "subprocess.CompletedProcess[str]":
        """Run driver.py in a folder of our own, so that nothing beside the model can be imported."""
        source = Path(__file__).with_name("driver.py").read_text(encoding="utf-8")
        with reporting(self.name):
            return subprocess.run(
                [*self.command, "-", *arguments],
                input=source,
                cwd=folder,
                env={**os.environ, **self.environment},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )

    def probe(self) -> "subprocess.CompletedProcess[str]":
        """It prints the frameworks that it has."""
        with tempfile.TemporaryDirectory() as scratch:
            return self.drive(folder=scratch)


def failure_of(done: "subprocess.CompletedProcess[str]") -> str:
    """What follows the traceback, or else the last line."""
    lines = done.stderr.strip().splitlines()
    last = max((at for at, line in enumerate(lines) if line.startswith(" ")), default=len(lines) - 2)
    return " ".join(lines[last + 1 :])[:400] or f"exit status {done.returncode}"


def interpreters_for(frameworks: Collection[str], references: References) -> dict[str, Interpreter]:
    """An interpreter for each of `frameworks` that is at hand. "auto" stands for whichever the others lack."""
    given = list(references) if isinstance(references, Sequence) and not isinstance(references, str) else [references]
    found: dict[str, Interpreter] = {}
    for reference in given:
        if reference != "auto":
            found |= _frameworks_of(reference)
    if found and not found.keys() & frameworks:
        titles = " and ".join(TITLES[name] for name in found)
        raise UsageError(f"the reference has {titles}, which runs neither side of this conversion")
    # Unlike the other two, PyTorch installs beside netfmt.
    if "torch" in frameworks and all(map(_is_installed, ("torch", "safetensors"))):
        found.setdefault("torch", Interpreter(sys.executable, (sys.executable,)))
    if "auto" in given:
        found |= {name: _built_by_uv(name) for name in frameworks if name not in found}
    return {name: found[name] for name in frameworks if name in found}


def _is_installed(package: str) -> bool:
    """A mere folder of that name has no origin."""
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin is not None


def _frameworks_of(reference: PathLike) -> dict[str, Interpreter]:
    as_path("a reference", reference)
    python = os.path.abspath(reference) if os.path.dirname(reference) else os.fspath(reference)
    interpreter = Interpreter(python, (python,))
    done = interpreter.probe()
    if done.returncode:
        raise UsageError(f"{python} failed: {failure_of(done)}")
    if not (names := [name for name in done.stdout.split() if name in TITLES]):
        raise UsageError(f"{python}: this interpreter has neither nnabla nor MXNet, nor PyTorch")
    return dict.fromkeys(names, interpreter)


def _built_by_uv(framework: str) -> Interpreter:
    """uv keeps the environment in its own cache, and locks it against other processes. Once built, it works offline."""
    try:
        import uv
    except ImportError:
        raise UsageError(f"{option('reference')} auto needs uv: pip install 'netfmt[reference]'") from None
    title, (python, packages) = TITLES[framework], _RECIPES[framework]
    run = [uv.find_uv_bin(), "run", "--quiet", "--isolated", "--no-project", "--python", python]
    run += ["--no-build-package", framework, *(f"--with={package}" for package in packages)]
    name = f"the environment that uv built for {title}"
    # pyenv hides its other versions from uv, which would then download one.
    environment = {"PYENV_VERSION": python}
    cached = Interpreter(name, (*run, "--offline", "python"), environment)
    if not cached.probe().returncode:
        return cached
    logging.getLogger("netfmt").warning(
        f"netfmt: installing {' '.join(packages)} for Python {python} with uv, to check with real {title}. "
        "This is done once, and kept in the folder that `uv cache dir` names"
    )
    online = Interpreter(name, (*run, "python"), environment)
    done = online.probe()
    if not done.returncode:
        return online
    reason = " ".join(done.stderr.split())
    if any(words in reason for words in _NO_WHEEL):
        raise UsageError(
            f"{title} has no wheel for {platform.system()} on {platform.machine()}, so it cannot be installed here. "
            f"Check on x86-64 Linux, or leave out {option('reference')}"
        )
    advice = f"It needs the package index, and Python {python} or a way to download that"
    raise UsageError(f"uv could not install {title}: {reason[:300]}. {advice}")
