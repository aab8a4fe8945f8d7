"""Feeds netfmt damaged MXNet array files, archives and symbols. Anything but a NetfmtError, or a stall, is a finding.

python tools/fuzzers/fuzz_mxnet.py --runs 5000 --seed 1
"""

import argparse
import copy
import io
import json
import random
import signal
import sys
import tarfile
import traceback
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

import netfmt  # noqa: E402
from netfmt.api import describe  # noqa: E402
from netfmt.formats.mxnet.importing import RULES  # noqa: E402
from tests.support.mxnet_cases import CASES  # noqa: E402
from tests.support.mxnet_graphs import params_bytes  # noqa: E402

SECONDS = 10
TEXTS = (
    "0 1 -1 2 -5 99 4000000000 1e400 nan 0.5 None True x () (0,) (0,0) (-1,-1) (1,2,3) (None,) (4000000000,4000000000)"
)
VALUES = [None, -1, 10**30, 1.5, True, "", "\ud800", [], {}, [[0, 0]], [0, 7], [[]], {"a": 1}]
WORDS = [b"\0\0\0\0", b"\1\0\0\0", b"\2\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\x0c\0\0\0"]


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + 4] = rng.choice([*WORDS, rng.randbytes(4), b""])
    return bytes(data[: rng.choice([None, None, rng.randrange(len(data))])])


def damaged_symbol(rng, symbol):
    symbol = copy.deepcopy(symbol)
    node = rng.choice(symbol["nodes"])
    names = [*(RULES[node["op"]].keywords if node["op"] in RULES else ()), *node["attrs"], "__shape__", "__dtype__"]
    match rng.randrange(8):
        case 0:
            node[rng.choice([*node, "param", "subgraphs"])] = rng.choice(VALUES)
        case 1:
            symbol[rng.choice(list(symbol))] = rng.choice(VALUES)
        case 2:
            node["op"] = rng.choice(list(RULES))
        case 3:
            node["inputs"] = [[rng.randrange(3), rng.choice([0, 0, 1])] for _ in range(rng.randrange(4))]
        case _:
            node["attrs"][rng.choice(names)] = rng.choice(TEXTS.split())
    return symbol


def bundle(graph):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, data in (
            ("m-symbol.json", json.dumps(graph.symbol).encode()),
            ("m-0000.params", params_bytes(graph.weights)),
        ):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def sample(rng):
    """The content of some files, and the input shapes to load them with."""
    graph = rng.choice(list(CASES.values()))
    match rng.randrange(8):
        case 0 | 1:
            recorded = sorted((ROOT / "tests/formats/mxnet/importing/recorded").glob("*.[pn]*"))
            return [damaged_bytes(rng, rng.choice(recorded).read_bytes())], {}
        case 2:
            return [damaged_bytes(rng, bundle(graph))], graph.shapes
        case 3:
            shapes = {name: [rng.choice([1, 2, 3, 4]) for _ in range(rng.randrange(6))] for name in graph.shapes}
            return [bundle(graph)], shapes
    return [json.dumps(damaged_symbol(rng, graph.symbol)).encode(), params_bytes(graph.weights)], graph.shapes


def attempt(contents, shapes):
    for function in (describe, netfmt.load):
        try:
            result = function([io.BytesIO(content) for content in contents], input_shapes=shapes)
            list((result.tensors if function is describe else result.parameters).values())
        except netfmt.NetfmtError:
            pass


def stalled(*_):
    raise KeyboardInterrupt(f"no answer in {SECONDS} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, stalled)
    findings = set()
    for run in range(arguments.runs):
        contents, shapes = sample(random.Random(f"{arguments.seed}/{run}"))
        signal.alarm(SECONDS)
        try:
            attempt(contents, shapes)
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt) and not error.args:
                raise
            frame = [frame for frame in traceback.extract_tb(error.__traceback__) if "netfmt" in frame.filename][-1]
            if (place := f"{Path(frame.filename).name}:{frame.lineno}") not in findings:
                print(f"run {run}, {place}: {error!r:.200}\n    {contents[0][:500]!r} {shapes}", flush=True)
            findings.add(place)
    print(f"{arguments.runs:,} runs, {len(findings)} findings")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
