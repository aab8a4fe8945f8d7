"""Trace every archive in some folders, and compare the inferred shapes with the outputs in the .npz beside it."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np

import netfmt
from netfmt.graph.dims import at_batch, depends_on_data, follows_batch
from netfmt.message.selection import Selection
from netfmt.message.trace import trace


def fault(path):
    """What is wrong with the shapes of one archive, or "". Keys in the .npz are "in:<name>" and "out:<name>"."""
    program = trace(netfmt.load(path), Selection(init=True))
    if not path.with_suffix(".npz").exists():
        return ""
    with np.load(path.with_suffix(".npz")) as arrays:
        shapes = {key: array.shape for key, array in arrays.items()}
    fed = [zip(variable.shape, shapes.get(f"in:{name}", ())) for name, variable in program.inputs.items()]
    batch = next((size for sizes in fed for dim, size in sizes if follows_batch(dim)), program.batch_size)
    for name, variable in program.outputs.items():
        inferred, expected = at_batch(variable.shape, batch), shapes[f"out:{name}"]
        if len(inferred) != len(expected) or any(
            dim != size and not depends_on_data(dim) for dim, size in zip(inferred, expected)
        ):
            return f'"{name}" has shape {inferred}, expected {expected}'
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    paths = [path for folder in parser.parse_args().folders for path in sorted(folder.glob("*.nnp"))]
    warnings.simplefilter("ignore", netfmt.NetfmtWarning)
    faults = 0
    for path in paths:
        try:
            problem = fault(path)
        except netfmt.NetfmtError as error:
            problem = str(error)
        if problem:
            faults += 1
            print(f"{path}: {problem}")
    print(f"{len(paths) - faults} of {len(paths)} archives have the right shapes")
    return bool(faults or not paths)


if __name__ == "__main__":
    sys.exit(main())
