"""Times training steps of a converted ResNet-50 beside one written by hand, and prints their ratio.

    TORCH_PYTHON=... python tools/benchmarks/torch_training.py [--batch 8] [--size 224] [--steps 10]

Both get the same weights, and must give the same loss and gradients. Their steps take turns, in one process.
Exits 1 if the converted one takes more than 1.05 times as long.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import netfmt
from netfmt import builders
from netfmt import functions as F

STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))  # width, blocks and stride


def resnet50(size: int) -> netfmt.Model:
    layers = netfmt.Layers(seed=0)

    def normalized(x, name, maps, kernel, stride=1):
        geometry = {"pad": (kernel // 2,) * 2, "stride": (stride,) * 2, "with_bias": False}
        y = layers.convolution(x, maps, (kernel, kernel), name=f"{name}/0", **geometry)
        return layers.batch_normalization(y, batch_stat=False, name=f"{name}/1")

    x = netfmt.Variable((-1, 3, size, size))
    h = F.max_pooling(F.relu(normalized(x, "stem", 64, 7, 2)), (3, 3), (2, 2), pad=(1, 1))
    blocks = [(width, stride if at == 0 else 1, at == 0) for width, count, stride in STAGES for at in range(count)]
    for number, (width, stride, is_first) in enumerate(blocks):
        y = F.relu(normalized(h, f"blocks/{number}/reduce", width, 1))
        y = F.relu(normalized(y, f"blocks/{number}/mix", width, 3, stride))
        y = normalized(y, f"blocks/{number}/expand", 4 * width, 1)
        h = F.relu(y + (normalized(h, f"blocks/{number}/shortcut", 4 * width, 1, stride) if is_first else h))
    model = netfmt.Model()
    y = layers.affine(F.global_average_pooling(h), 1000, name="fc")
    builders.network("resnet50", {"y": y}, {"x": x}, model=model)
    return model


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--size", type=int, default=224, help="the height and width of an image")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a busy machine")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive, code = Path(folder, "resnet50.nnp"), Path(folder, "resnet50.py")
        netfmt.save(archive, resnet50(args.size))
        netfmt.convert(archive, code, check=False)
        settings = [code, args.batch, args.size, args.steps, "process_time" if args.cpu_time else "perf_counter"]
        worker = Path(__file__).with_name("torch_training_worker.py")
        return subprocess.run([os.environ["TORCH_PYTHON"], worker, *map(str, settings)]).returncode


if __name__ == "__main__":
    sys.exit(main())
