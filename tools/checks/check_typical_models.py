"""Scores the 44 typical MXNet models as ONNX, each at several sizes: `python tools/checks/check_typical_models.py ZOO`.

ZOO is the folder that make_zoo.py, beside the conformance cases, writes: classifiers, detectors, R-CNNs, text models,
forecasts and loops, with real MXNet's outputs. It takes 1.9 GB, and this check a few minutes.
"""

import argparse
import subprocess
import sys
from pathlib import Path

SHARED = Path(__file__).resolve().parents[3] / "shared"
FLOOR = 44


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    zoo = parser.parse_args().zoo
    if not any(zoo.glob("*-symbol.json")):
        sys.exit(f"{zoo} has no models. Write them with {SHARED / 'make_zoo.py'}, whose docstring has the recipe")
    return subprocess.call([sys.executable, SHARED / "score.py", zoo, "--to", "onnx", "--min", str(FLOOR)])


if __name__ == "__main__":
    sys.exit(main())
