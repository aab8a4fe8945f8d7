"""Feeds damaged files to the parsers of nnabla's formats and of weight files: `python -m tools.fuzzers.fuzz_archive`.

Anything but a model or a NetfmtError is a finding. So is text that the quick parser reads otherwise than protobuf does.
"""

import argparse
import collections
import random
import re
import sys
import time
import traceback
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

from google.protobuf import text_format

import netfmt
from netfmt.formats.nnp.text_reader import parse_text
from netfmt.schema import messages as pb
from tests.support.nnp_samples import DATA, content, full, loaded, members, saved, zipped

TOKENS = [
    b"-1",
    b"0",
    b"1e999",
    b"9" * 30,
    b"1.5",
    b"null",
    b"true",
    b"[]",
    b"[[0]]",
    b"{}",
    b'""',
    b'"\\377"',
    b"}",
    b"#",
]


def mutated(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) or 1)
        word = re.compile(rb'"[^"]*"|[-\w.]+').search(data, start)
        if word and rng.random() < 0.5:
            data = data[: word.start()] + rng.choice(TOKENS) + data[word.end() :]
        elif rng.random() < 0.7:
            data = data[:start] + rng.randbytes(1) + data[start + 1 :]
        else:
            data = data[:start] + data[max(start + rng.randint(-20, 20), 0) :]
    return data


def read_and_save(data: bytes) -> None:
    saved(loaded(data))


def agree_with_protobuf(data: bytes) -> None:
    message, unknown = parse_text(data, "text")
    if not unknown:
        expected = text_format.Merge(data.decode("utf-8-sig"), pb.NNablaProtoBuf())
        assert str(message) == str(expected), "the parsers disagree"


def targets() -> dict[str, tuple[bytes, Callable[[bytes], None]]]:
    """For each parser, a sound input and what to do with a damaged one."""
    files = members(saved(full()))

    def as_member(name: str) -> tuple[bytes, Callable[[bytes], None]]:
        return files[name], lambda data: read_and_save(zipped(files | {name: data}))

    return {
        "zip": (zipped(files, zipfile.ZIP_DEFLATED), read_and_save),
        "index": as_member("netfmt/index.json"),
        "metadata": as_member("netfmt/metadata.json"),
        "text": ((DATA / "state-inline.nntxt").read_bytes(), agree_with_protobuf),
        "tensors-in-text": ((DATA / "state-inline.nntxt").read_bytes(), read_and_save),
        "old-numbers": ((DATA / "release-1.14.0.protobuf").read_bytes(), read_and_save),
        "solver": ((DATA / "solver.protobuf").read_bytes(), read_and_save),
        "safetensors": (saved(full(), ".safetensors"), read_and_save),
        "npy": (members(saved(full(), ".npz"))["fc/w.npy"], lambda data: read_and_save(zipped({"w.npy": data}))),
    }


def fuzz(seconds: float, seed: int, folder: Path) -> int:
    rng, chosen, findings = random.Random(seed), targets(), set()
    tries = collections.Counter[str]()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name, (sound, check) in chosen.items():
            tries[name] += 1
            try:
                check(data := mutated(sound, rng))
            except netfmt.NetfmtError:
                pass
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                if (place.filename, place.lineno) not in findings:
                    findings.add((place.filename, place.lineno))
                    (kept := folder / f"finding-{name}-{tries[name]}").write_bytes(data)
                    print(f"{kept}: {error!r:.200} in {Path(place.filename).name}:{place.lineno}")
    print(f"{tries.total():,} inputs, {len(findings)} findings")
    return len(findings)


def flip_every_bit() -> int:
    data, expected, wrong = saved(full()), content(full()), 0
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            wrong += content(loaded(damaged)) != expected
        except netfmt.NetfmtError:
            continue
    print(f"{8 * len(data):,} flipped bits, {wrong} gave other content")
    return wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path(), help="the folder for inputs that gave a finding")
    parser.add_argument("--every-bit", action="store_true", help="instead, flip each bit of an archive in turn")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.exit(bool(flip_every_bit() if arguments.every_bit else fuzz(arguments.seconds, arguments.seed, arguments.keep)))
