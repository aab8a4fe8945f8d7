"""Install netfmt as a user would, and run the main job outside the checkout: `python tools/checks/check_install.py`.

It tries a wheel and a git URL, each on the newest Python at hand with the newest libraries, and on the oldest that
pyproject.toml declares.
"""

import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from demo import main_job
from setup.environments import ROOT, find_python, interpreter_in

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def main() -> None:
    floor = int(re.findall(r"\d+", PROJECT["requires-python"])[1])
    newest = next(filter(None, (find_python(f"3.{minor}") for minor in range(floor + 9, floor - 1, -1))))
    oldest = find_python(f"3.{floor}") or sys.exit(f"This check needs Python 3.{floor}.")
    oldest_libraries = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, ROOT], check=True)
        (wheel,) = scratch.glob("netfmt-*-py3-none-any.whl")
        setups = [(newest, []), (oldest, oldest_libraries)]
        for (python, pins), package in itertools.product(setups, [wheel, f"git+{ROOT.as_uri()}"]):
            print(f"\n=== {package} on {python} {' '.join(pins)}", flush=True)
            subprocess.run([python, "-m", "venv", "--clear", scratch / "env"], check=True)
            installed = interpreter_in(scratch / "env")
            subprocess.run([installed, "-m", "pip", "install", "-q", package, *pins], check=True)
            shutil.rmtree(scratch / "job", ignore_errors=True)
            main_job(installed, scratch / "job")
    print("\nAll four installs ran the main job.")


if __name__ == "__main__":
    main()
