"""Feeds netfmt damaged .nnb files. Anything but a NetfmtError, or a stall, is a finding.

python tools/fuzzers/fuzz_nnb.py --runs 20000 --seed 1
"""

import argparse
import contextlib
import functools
import io
import random
import signal
import struct
import sys
import traceback
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import netfmt
from netfmt.api import describe
from netfmt.formats.nnb import board_faults
from netfmt.formats.nnb.encodings import TYPES, Encoding
from netfmt.formats.nnb.file import parse, serialize
from netfmt.formats.nnb.function_ids import FUNCTION_IDS, KERNELS
from netfmt.io.files import Source
from tests.support.function_cases.table import CASES

SECONDS = 10
NUMBERS = (0, 0, 1, 1, 2, 3, 4, 7, -1, -2, -5, 255, 65536, 2**31 - 1, -(2**31))
SEEDS = [case for case in CASES if case.type in KERNELS and not case.is_random]
IDS_WITH_KERNELS = [number for number, entry in FUNCTION_IDS.items() if entry.type in KERNELS]


@functools.cache
def sound_file(case):
    file = io.BytesIO()
    netfmt.save(file, case.model(), extension=".nnb")
    return file.getvalue()


def damaged_words(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        word = struct.pack("<i", rng.choice(NUMBERS)) if rng.random() < 0.9 else rng.randbytes(4)
        at = rng.randrange(len(data) // 4) * 4
        data[at : at + 4] = word
    return bytes(data if rng.random() < 0.9 else data[: rng.randrange(len(data))])


def random_argument(rng, argument):
    if argument.repeated:
        return tuple(rng.choices(NUMBERS, k=rng.randrange(5)))
    if argument.element is float:
        return rng.choice([0.0, 0.5, -3.0, 1e38, float("inf"), float("nan")])
    return rng.choice(argument.allowed or NUMBERS)


def damaged_network(rng, data):
    """A file that parses, so that the damage reaches what lies behind the parser."""
    network = parse(Source.of_bytes(data, "seed"))
    for _ in range(rng.randint(1, 3)):
        function, view = rng.choice(network.functions), rng.choice(network.views)
        match rng.randrange(7):
            case 0:
                function.id = rng.choice(rng.choice([IDS_WITH_KERNELS, list(FUNCTION_IDS)]))
                function.implement = rng.randrange(2)
                function.arguments = {k: v for k, v in function.arguments.items() if not isinstance(v, str)}
            case 1:
                function.arguments.pop(rng.choice([*function.arguments, ""]), None)
            case 2:
                setattr(function, rng.choice(["inputs", "outputs"]), rng.choices(network.views, k=rng.randrange(6)))
            case 3:
                view.shape = tuple(rng.choices([0, 1, 1, 2, 3, 4, 9999], k=rng.randrange(5)))
            case 4:
                view.memory = rng.choice(network.views).memory
            case _:
                encoding = Encoding(rng.choice(TYPES), rng.randrange(16))
                for each in rng.choice([[view], network.views]):
                    each.encoding = encoding
        function.arguments.setdefault("including_pad", True)
        for argument in FUNCTION_IDS[function.id].arguments:
            function.arguments.setdefault(argument.name, random_argument(rng, argument))
    return serialize(network)


def attempt(data):
    for read in (
        lambda: list(describe(io.BytesIO(data)).tensors.values()),
        lambda: board_faults([Source.of_bytes(data, "damaged")]),
        lambda: list(netfmt.load(io.BytesIO(data)).parameters.values()),
    ):
        with contextlib.suppress(netfmt.NetfmtError):
            read()


def stalled(*_):
    raise TimeoutError(f"no answer in {SECONDS} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if hasattr(signal, "SIGPROF"):
        signal.signal(signal.SIGPROF, stalled)
    findings = set()
    for run in range(arguments.runs):
        rng = random.Random(f"{arguments.seed}/{run}")
        if hasattr(signal, "SIGPROF"):
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            with contextlib.suppress(netfmt.NetfmtError):
                attempt(rng.choice([damaged_words, damaged_network])(rng, sound_file(rng.choice(SEEDS))))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[-3:]
            if (place := " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)) not in findings:
                print(f"run {run}, {place}: {error!r:.200}", flush=True)
            findings.add(place)
    print(f"{arguments.runs:,} runs, {len(findings)} findings")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
