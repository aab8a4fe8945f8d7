"""Time netfmt beside its peers, and print the tables of docs/benchmarks.md: `python -m tools.benchmarks.benchmark`.

It uses the interpreters that tools/test.py sets up, or NNABLA_PYTHON and MXNET_PYTHON, and needs 15 GB of disk.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import netfmt
from netfmt import functions as F
from tests.support.lenet import lenet
from tools.benchmarks.remote import bytes_fetched
from tools.setup.environments import ROOT

SCRIPTS = ROOT / "tools" / "benchmarks"
NNABLA = os.environ.get("NNABLA_PYTHON", str(ROOT / ".envs/nnabla/bin/python"))
MXNET = os.environ.get("MXNET_PYTHON", str(ROOT / ".envs/mxnet/bin/python"))
PYTHONS = {"nnabla": NNABLA, "converter": NNABLA, "mxnet": MXNET}
MIB = 1 << 20


class Sample(NamedTuple):
    seconds: float
    memory: float = 0


class Bench:
    def __init__(self, folder: Path, rounds: int) -> None:
        self.folder = folder
        self.rounds = rounds

    def sample(self, entry: str) -> Sample:
        """`entry` is a contender in worker.py, and its workload."""
        contender, workload = entry.split()
        python = PYTHONS.get(contender.partition("_")[0], sys.executable)
        os.sync()  # so that no one pays for another's dirty pages
        printed = output_of(python, SCRIPTS / "worker.py", contender, self.folder, workload)
        return Sample(**json.loads(printed.splitlines()[-1]))

    def race(self, *entries, sample: Callable[..., Sample] | None = None) -> list[Sample]:
        """Each entry's medians. They take turns, so that a busy moment costs all alike."""
        rounds = [[(sample or self.sample)(entry) for entry in entries] for _ in range(self.rounds)]
        return [Sample(*map(statistics.median, zip(*samples))) for samples in zip(*rounds)]

    def network(self, kind: str, name: str, *arguments: object) -> Path:
        output_of(PYTHONS.get(kind, NNABLA), SCRIPTS / "networks.py", kind, self.folder / name, *arguments)
        return self.folder / name


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def ratio(work: str, ours: Sample, peer_name: str, peer: Sample) -> str:
    share = ours.seconds / peer.seconds
    return f"| {work} | {duration(ours.seconds)} | {peer_name}, {duration(peer.seconds)} | {share:.3g} |"


def amount(work: str, value: float, unit: str) -> str:
    return f"| {work} | {value:.3g}{unit} | | |"


def large(bench: Bench) -> Iterator[str]:
    savers = ("netfmt_save", "safetensors_save", "plain_save", "netfmt_save_durable", "nnabla_save", "mxnet_save")
    ours, peer, plain, durable, nnabla, mxnet = bench.race(*(f"{name} 1gib" for name in savers))
    yield ratio("save 1 GiB in 256 tensors", ours, "safetensors", peer)
    for name, other in (("a plain write", plain), ("nnabla", nnabla), ("MXNet", mxnet)):
        yield ratio("the same", ours, name, other)
    yield ratio("the same, with `durable=True`", durable, "safetensors", peer)
    yield amount("extra memory for that save", ours.memory / MIB, " MiB")
    loaders = ("netfmt_load", "netfmt_load_mmap", "safetensors_load", "mxnet_load")
    ours, mapped, peer, mxnet = bench.race(*(f"{name} 1gib" for name in loaders))
    yield ratio("load all of it, verified", ours, "safetensors", peer)
    yield ratio("the same", ours, "MXNet", mxnet)
    yield ratio("the same, with `mmap=True`", mapped, "safetensors", peer)
    ours, peer = bench.race("netfmt_load 1gib-nnabla", "nnabla_load 1gib-nnabla")
    yield ratio("the same, written by nnabla", ours, "`nn.load_parameters`", peer)
    ours, peer = bench.race("netfmt_one 1gib", "safetensors_one 1gib")
    yield ratio("open it and read one tensor", ours, "safetensors", peer)
    archive = bench.folder / "1gib.nnp"
    yield amount("share fetched to inspect it over HTTP", 100 * bytes_fetched(archive) / archive.stat().st_size, "%")


def small(bench: Bench) -> Iterator[str]:
    for workload, title in (("100mb", "100 MB in 270 tensors"), ("10k", "10,000 small tensors")):
        for verb in ("save", "load"):
            ours, peer = bench.race(f"netfmt_{verb} {workload}", f"safetensors_{verb} {workload}")
            yield ratio(f"{verb} {title}", ours, "safetensors", peer)


def graphs(bench: Bench) -> Iterator[str]:
    netfmt.save(bench.folder / "5000.nnp", netfmt.load(bench.network("chain", "5000-nnabla.nnp", 5000)))
    ours, theirs, peer = bench.race("netfmt_open 5000", "netfmt_open 5000-nnabla", "nnabla_open 5000-nnabla")
    yield ratio("open a graph of 5,000 functions", ours, "NnpLoader", peer)
    yield ratio("the same, written by nnabla", theirs, "NnpLoader", peer)

    def whole_process(command: tuple[object, ...]) -> Sample:
        start = time.perf_counter()
        output_of(*command, bench.folder / "lenet.nnp")
        return Sample(time.perf_counter() - start)

    netfmt.save(bench.folder / "lenet.nnp", lenet())
    commands = (sys.executable, "-m", "netfmt", "inspect"), (Path(NNABLA).with_name("nnabla_cli"), "dump")
    ours, peer = bench.race(*commands, sample=whole_process)
    yield ratio("`netfmt inspect` on LeNet, whole process", ours, "`nnabla_cli dump`", peer)


def resnet(bench: Bench) -> Iterator[str]:
    weights = bench.network("resnet50", "resnet.nnp").stat().st_size
    bench.network("mxnet", "resnet-symbol.json")
    *ours, peer = bench.race(
        "netfmt_export resnet.nnp", "netfmt_export resnet-symbol.json", "converter_export resnet.nnp"
    )
    for source, sample in zip((".nnp", "MXNet"), ours):
        yield ratio(f"ResNet-50 to ONNX, from {source}", sample, "nnabla-converter", peer)
        yield amount("its peak memory beyond the imports", sample.memory / weights, " x the weights")
    ours_run, peer = bench.race("runtime_run netfmt-resnet.nnp", "runtime_run converter-resnet.nnp")
    yield ratio("the exported ResNet-50 in ONNX Runtime", ours_run, "nnabla-converter's", peer)


def save_chain(folder: Path, functions: int) -> None:
    """The network of `graphs`, with and without netfmt's own members. nnabla is too slow to save a long one."""
    layers = netfmt.Layers()
    h = x = netfmt.Variable([1, 8])
    for block in range(functions // 5):
        h = F.tanh(F.relu(layers.affine(h, 8, name=f"fc{block}")) * 0.5 + h)
    network = {"name": "net", "batch_size": 1, "outputs": {"y": h}, "names": {"x": x}}
    (path,) = netfmt.save(folder / f"{functions}.nnp", {"networks": [network]})
    with zipfile.ZipFile(path) as ours, zipfile.ZipFile(folder / f"{functions}-plain.nnp", "w") as plain:
        for name in ours.namelist():
            if not name.startswith("netfmt/"):
                plain.writestr(name, ours.read(name))


def growth(bench: Bench) -> Iterator[str]:
    for functions in (5000, 50000):
        save_chain(bench.folder, functions)
    pairs = [
        ("save 100,000 tensors", "netfmt_save 100k", "10,000", "netfmt_save 10k"),
        ("load 100,000 tensors", "netfmt_load 100k", "10,000", "netfmt_load 10k"),
        ("open 50,000 functions", "netfmt_open 50000", "5,000", "netfmt_open 5000"),
        ("the same, without our index", "netfmt_open 50000-plain", "5,000", "netfmt_open 5000-plain"),
        ("save 50,000 functions", "netfmt_resave 50000", "5,000", "netfmt_resave 5000"),
        ("50,000 functions to ONNX", "netfmt_export 50000.nnp", "5,000", "netfmt_export 5000.nnp"),
        ("save 5 GiB", "netfmt_save 5gib", "1 GiB", "netfmt_save 1gib"),
        ("a plain write of 5 GiB", "plain_save 5gib", "1 GiB", "plain_save 1gib"),
        ("load 5 GiB", "netfmt_load 5gib", "1 GiB", "netfmt_load 1gib"),
    ]
    yield "\n| work | time | extra memory | against | time | extra memory | time ratio |\n" + "| --- " * 7 + "|"
    for work, big, name, little in pairs:
        samples = bench.race(big, little)
        figures = [f"{duration(sample.seconds)} | {sample.memory / MIB:,.0f} MiB" for sample in samples]
        yield f"| {work} | {figures[0]} | {name} | {figures[1]} | {samples[0].seconds / samples[1].seconds:.3g} |"


GROUPS = {group.__name__: group for group in (large, small, graphs, resnet, growth)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=GROUPS, help="run this group (repeatable)")
    parser.add_argument("--rounds", type=int, default=5, help="samples of each contender")
    arguments = parser.parse_args()
    compileall.compile_dir(ROOT / "netfmt", quiet=1)  # as pip did for the peers
    print("| work | netfmt | peer | ratio |\n" + "| --- " * 4 + "|")
    for name in arguments.only or GROUPS:
        with tempfile.TemporaryDirectory() as folder:
            for row in GROUPS[name](Bench(Path(folder), arguments.rounds)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
