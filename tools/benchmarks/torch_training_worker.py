"""The half of torch_training.py that runs in PyTorch's interpreter: CODE BATCH SIZE STEPS CLOCK."""

import runpy
import statistics
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

MOST = 1.05


def normalized(inputs, outputs, kernel, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    """With the usual savings: activations and the residual sum work in place."""

    def __init__(self, inputs, width, stride):
        super().__init__()
        self.reduce = normalized(inputs, width, 1)
        self.mix = normalized(width, width, 3, stride)
        self.expand = normalized(width, 4 * width, 1)
        self.shortcut = nn.Identity() if inputs == 4 * width else normalized(inputs, 4 * width, 1, stride)

    def forward(self, x):
        y = self.expand(self.mix(self.reduce(x).relu_()).relu_())
        y += self.shortcut(x)
        return y.relu_()


class ResNet50(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks, inputs = normalized(3, 64, 7, 2), nn.Sequential(), 64
        for width, count, stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
            for at in range(count):
                self.blocks.append(Bottleneck(inputs, width, 1 if at else stride))
                inputs = 4 * width
        self.fc = nn.Linear(inputs, 1000)

    def forward(self, x):
        x = self.blocks(F.max_pool2d(self.stem(x).relu_(), 3, 2, 1))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


def main(code, batch, size, steps, clock):
    converted, by_hand = runpy.run_path(code)["load"]().train(), ResNet50()
    weights = converted.state_dict()
    by_hand.load_state_dict({key: weights[key.replace(".", "_", key.count(".") - 1)] for key in by_hand.state_dict()})
    modules = {"converted": converted, "by hand": by_hand}
    optimizers = {name: torch.optim.SGD(module.parameters(), 1e-3, momentum=0.9) for name, module in modules.items()}
    images, labels = torch.randn(batch, 3, size, size), torch.randint(1000, (batch,))

    def step(name):
        start = clock()
        optimizers[name].zero_grad()
        loss = F.cross_entropy(modules[name](images), labels)
        loss.backward()
        optimizers[name].step()
        return clock() - start, loss.item()

    torch.testing.assert_close(*(step(name)[1] for name in modules), rtol=1e-5, atol=0)
    torch.testing.assert_close(converted.stem_0.weight.grad, by_hand.stem[0].weight.grad, rtol=1e-3, atol=1e-3)
    seconds = {name: [] for name in modules}
    for turn in range(steps):
        for name in sorted(modules, reverse=turn % 2 == 1):
            seconds[name].append(step(name)[0])
    ratio = statistics.median(ours / theirs for ours, theirs in zip(*seconds.values()))
    print(f"ResNet-50, {batch} images of {size} x {size}, torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name, times in seconds.items():
        print(f"{name}: {statistics.median(times):.3f} s a step")
    print(f"ratio: {ratio:.3f} (at most {MOST})")
    return int(ratio > MOST)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:5]), getattr(time, sys.argv[5])))
