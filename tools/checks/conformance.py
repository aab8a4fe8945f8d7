"""Score netfmt on the conformance cases beside the repository: `python tools/checks/conformance.py [WORD...]`.

Each floor is today's score, so any regression fails. With words, only the checks whose command has them all are run.
NNABLA_PYTHON, MXNET_PYTHON and TORCH_PYTHON name the interpreters, by default those under .envs/.
"""

import compileall
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
CASES = SHARED / "cases"
JUDGES = {"nnp": "nnabla", "mxnet": "mxnet", "torch": "torch"}

# The folders of cases, the target, how many must be right, and any pattern of names. The slowest come first.
FLOORS = [
    ("onnx-node", "nnp", 1039),
    ("onnx-node", "onnx", 1074),
    ("nnabla-functions", "torch", 505),
    ("nnabla-functions", "onnx", 505),
    ("nnabla-functions", "mxnet", 489),
    ("nnabla-functions", "nnb", 442),
    ("nnabla-public mxnet-public onnx-pytorch integers", "torch", 53),
    ("mxnet-operators", "torch", 291),
    ("mxnet-operators mxnet-public", "onnx", 295),
    ("mxnet-operators mxnet-public", "nnp", 295),
    ("nnabla-public nnabla-releases", "onnx", 42),
    ("nnabla-public nnabla-releases", "nnp", 42),
    ("nnabla-public", "nnb", 28),
    ("nnabla-public onnx-pytorch", "mxnet", 44),
    ("onnx-pytorch", "nnp", 16),
    ("onnx-pytorch", "nnb", 8, "[mr]*"),
    ("free-sizes", "onnx", 17),
    ("free-sizes", "torch", 17),
    ("mxnet-reported", "onnx", 11),
    ("corners", "onnx", 11),
    ("corners", "nnp", 11),
    ("integers", "onnx", 6),
    ("nnb-public", "onnx", 4),
]


def interpreter(framework: str) -> str:
    return os.environ.setdefault(f"{framework.upper()}_PYTHON", str(ROOT / ".envs" / framework / "bin" / "python"))


def commands() -> list[list[object]]:
    judges = {target: ["--judge", interpreter(framework)] for target, framework in JUDGES.items()}
    scores = [
        [SHARED / "score.py", *(CASES / name for name in folders.split()), "--to", to, *judges.get(to, []), "--min", n]
        + [word for pattern in patterns for word in ("--only", pattern)]
        for folders, to, n, *patterns in FLOORS
    ]
    return [
        *([sys.executable, *score] for score in scores),
        [interpreter("mxnet"), ROOT / "tools/checks/check_resume.py", CASES / "nnabla-releases/train-adam-h5state.nnp"],
        [sys.executable, ROOT / "tools/checks/check_shapes.py", CASES / "nnabla-functions"],
        [sys.executable, ROOT / "tools/checks/check_reports.py", CASES],
    ]


def passes(command: list[str]) -> bool:
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    title = " ".join(Path(word).name for word in command[1:])
    print(f"{'FAILED' if done.returncode else 'ok'}: {title}\n{done.stdout}", flush=True)
    return done.returncode == 0


def main() -> int:
    if not CASES.is_dir():
        print(f"Skipped the conformance scores, as their cases are not in {CASES}")
        return 0
    # The judge converts each case in a new process, which would otherwise compile netfmt again.
    compileall.compile_dir(ROOT / "netfmt", quiet=1)
    every = [list(map(str, command)) for command in commands()]
    chosen = [command for command in every if all(word in " ".join(command) for word in sys.argv[1:])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, chosen))
    return int(not results or not all(results))


if __name__ == "__main__":
    sys.exit(main())
