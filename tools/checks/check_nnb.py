"""Run written .nnb files in the emulation of Spresense's kernels that lies beside the conformance cases.

python tools/checks/check_nnb.py ../shared/cases [PATTERN]

It holds Spresense's LeNet to its goal in FIXED8, and the buffers of convolutional networks to the peak of their live
values. Each network is also quantized: the emulation must accept the file, and netfmt must read it the same way.
"""

import dataclasses
import itertools
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import netfmt
from netfmt.formats.nnb.buffers import lifetimes, peak_bytes
from netfmt.formats.nnb.dataflow import follow_buffers
from netfmt.formats.nnb.file import Function, Memory, Network, parse
from netfmt.io.files import Source

LENET_BYTES, LENET_AGREEMENT, BUFFERS_OVER_PEAK = 95_000, 0.97, 1.1
# A float32 sum can fall on the other side of a rounding step than the board's integer one, and later layers carry that.
READING_TOLERANCE = {"fixed16": 0.002, "fixed8": 0.02}

# Each digit as one stroke through points (x, y) of a grid from 0 to 9.
STROKES = (
    "40 11 04 18 49 78 84 71 40",
    "32 50 59",
    "12 30 60 82 65 19 89",
    "11 50 72 44 86 68 39 18",
    "69 60 06 96",
    "80 20 14 54 86 68 39 18",
    "70 32 16 39 78 76 45 16",
    "10 80 55 39",
    "44 12 40 72 44 17 49 77 44",
    "73 44 12 40 71 73 59",
)


def digits(count, seed):
    """White digits on black, each bent, slanted and moved in its own way."""
    generator = np.random.default_rng(seed)
    pixels = np.stack(np.meshgrid(np.arange(28), np.arange(28)), axis=-1)
    images = []
    for stroke in itertools.islice(itertools.cycle(STROKES), count):
        points = np.array([list(map(float, point)) for point in stroke.split()]) - 4.5
        points += generator.normal(0, 0.5, points.shape)
        points = points @ (np.diag([1.4, 2.0]) + generator.normal(0, 0.2, (2, 2))) + generator.normal(13.5, 1, 2)
        path = np.concatenate([np.linspace(a, b, 20) for a, b in itertools.pairwise(points)])
        distance = np.linalg.norm(pixels[:, :, None] - path, axis=-1).min(axis=-1)
        images.append(np.clip(generator.uniform(1.3, 2.2) - distance, 0, 1))
    return np.array(images, np.float32)[:, None]


def lenet_faults(board, source, target):
    result = netfmt.convert(source, target, quantize="fixed8", calibration={"x0": digits(100, seed=1)})
    published, written = board(source.read_bytes()), board(target.read_bytes())
    size = target.stat().st_size + written.buffer_bytes
    same = [published.run([x])[0].argmax() == written.run([x])[0].argmax() for x in digits(200, seed=2)]
    print(
        f"LeNet in FIXED8: {size:,} bytes of file and buffers, the same class on {sum(same)} of {len(same)} digits. "
        f"Its report: {result.board.quantization.agreement:.1%}"
    )
    if size > LENET_BYTES or np.mean(same) < LENET_AGREEMENT:
        yield "LeNet misses its goal"


def buffers_over_peak(network, *, in_place):
    """Against the most bytes that are alive at once, with or without the element-wise functions in place."""
    flow = follow_buffers(network)
    views = {name: dataclasses.replace(view, memory=Memory(view.byte_count)) for name, view in flow.views.items()}
    functions = []
    for step in flow.steps:
        inputs, outputs = ([views[name] for name in names] for names in (step.inputs, step.outputs))
        if step.is_alias:
            outputs[0].memory = inputs[0].memory
        else:
            # With no arguments no pooling is in place, and with no known id nothing is.
            functions.append(Function(step.function.id if in_place else -1, inputs, outputs))
    unshared = Network(functions, *([views[name] for name in names] for names in (flow.inputs, flow.outputs)))
    return sum(memory.size for memory in network.buffers) / peak_bytes(lifetimes(unshared, functions))


def is_convolutional(network):
    """A recurrent network is not, even with a Convolution in it. Its steps share their weights."""
    layers = [function for function in network.functions if function.type in ("Affine", "Convolution")]
    is_recurrent = len({layer.inputs[1].memory for layer in layers}) < len(layers)
    return not is_recurrent and any(layer.type == "Convolution" for layer in layers)


def case_faults(board, source, target):
    with np.load(source.with_suffix(".npz")) as arrays:
        given = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
    shapes = {name: x.shape for name, x in given.items()}
    result = netfmt.convert(source, target, input_shapes=shapes, sample=given)
    network, feed = parse(Source.open(target)), [given[port.name] for port in result.inputs]
    (exact, *_), ratio = board(target.read_bytes()).run(feed), buffers_over_peak(network, in_place=False)
    line = f"{source.name:40} {len(network.buffers):2} buffers, {ratio:.2f} of the peak"
    line += f" ({buffers_over_peak(network, in_place=True):.2f} in place)"
    if ratio > BUFFERS_OVER_PEAK and is_convolutional(network):
        yield f"{source.name}: its buffers are {ratio:.2f} times the peak"
    for kind, tolerance in READING_TOLERANCE.items() if given else ():  # some cases have no input to calibrate
        netfmt.convert(source, target, input_shapes=shapes, quantize=kind, calibration=given, check=False)
        on_board, *_ = board(target.read_bytes()).run(feed)
        read = netfmt.run(target, {f"x{position}": x for position, x in enumerate(feed)})["y0"]
        scale = np.abs(exact).max()
        line += (
            f"; {kind} {np.abs(on_board - exact).max() / scale:.1e}, read {np.abs(read - on_board).max() / scale:.0e}"
        )
        if not np.abs(read - on_board).max() <= tolerance * scale:
            yield f"{source.name}: netfmt reads its {kind} file differently"
    print(line, flush=True)


def main():
    cases, pattern = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "*"
    sys.path.insert(0, str(cases.parent))
    import nnb_runtime

    nnb_runtime.MAX_BYTES = float("inf")  # a case's size is not the writer's fault
    warnings.simplefilter("ignore", netfmt.NetfmtWarning)
    groups = "nnb-public/*.nnb", "nnabla-public/*.nnp", "onnx-pytorch/*_dynamo.onnx"
    sources = [path for group in groups for path in sorted(cases.glob(group)) if path.with_suffix(".npz").exists()]
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "model.nnb")
        faults = list(lenet_faults(nnb_runtime.Network, cases / "nnb-public/spresense-lenet.nnb", target))
        for source in (source for source in sources if source.match(pattern)):
            try:
                faults += case_faults(nnb_runtime.Network, source, target)
            except (netfmt.NetfmtError, nnb_runtime.Rejected) as error:
                faults.append(f"{source.name}: {error}")
    print("\n".join(faults) or "no faults")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
