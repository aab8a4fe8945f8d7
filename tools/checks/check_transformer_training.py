"""Exports DistilBERT and DistilGPT2 to ONNX, imports them, and trains each for one step in real nnabla.

The archive is loaded with NnpLoader, and the solver gets every parameter that it offers. The step must lower the
language model's loss to what the same step gives in PyTorch, and leave the constants as they were.

Needs TRANSFORMERS_PYTHON naming an interpreter that has torch, transformers and onnx, and NNABLA_PYTHON naming one
that has nnabla. Downloads 620 MB.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import netfmt

MODELS = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2"
LENGTH, LEARNING_RATE, TOLERANCE = 16, 1e-3, 1e-3

EXPORT_AND_TRAIN_IN_TORCH = """
import json, sys
import numpy as np, torch, transformers

name, length, rate = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
is_causal = "gpt" in name
kind = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForMaskedLM
model, tokenizer = kind.from_pretrained(name).eval(), transformers.AutoTokenizer.from_pretrained(name)
model.config.use_cache = False
# The exporter stores the head as a transposed copy of the embedding, so the two train apart.
head = model.get_output_embeddings()
head.weight = torch.nn.Parameter(head.weight.detach().clone())

tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
texts = ["The river froze early that winter, and the ferry stayed in the harbour.", "Bread needs flour and water."]
batch = tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
ids, mask = batch["input_ids"], batch["attention_mask"]
if is_causal:
    labels, scored = ids.roll(-1, 1), torch.nn.functional.pad(mask[:, 1:], (0, 1))
else:
    labels, scored = ids, mask * (torch.arange(length) % 3 == 2)
    ids = ids.masked_fill(scored.bool(), tokenizer.mask_token_id)
shares = scored / scored.sum()
np.savez("batch.npz", input_ids=ids.numpy(), attention_mask=mask.numpy(), labels=labels.numpy(), shares=shares.numpy())

class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits

def loss():
    return (torch.nn.functional.cross_entropy(logits(ids, mask).mT, labels, reduction="none") * shares).sum()

logits, inputs = Logits().eval(), ["input_ids", "attention_mask"]
axes = {name: {0: "batch", 1: "length"} for name in [*inputs, "logits"]}
torch.onnx.export(
    logits, (ids, mask), "model.onnx", input_names=inputs, output_names=["logits"], dynamic_axes=axes, dynamo=False
)
before = loss()
before.backward()
torch.optim.SGD(model.parameters(), rate).step()
json.dump([before.item(), loss().item()], open("torch.json", "w"))
"""

TRAIN_IN_NNABLA = """
import json, sys
import numpy as np
import nnabla as nn
from nnabla import functions as F, solvers
from nnabla.utils.nnp_graph import NnpLoader

batch, loader = np.load("batch.npz"), NnpLoader("model.nnp")
network = loader.get_network(loader.get_network_names()[0], batch_size=len(batch["labels"]))
for name, x in network.inputs.items():
    x.d = batch[name]
labels, shares = (nn.Variable.from_numpy_array(batch[key][..., None].astype("f")) for key in ("labels", "shares"))
loss = F.sum(F.softmax_cross_entropy(network.outputs["logits"], labels) * shares)

parameters = nn.get_parameters(grad_only=False)
constants = {name: parameters[name].d.copy() for name in json.load(open("constants.json"))}
solver = solvers.Sgd(float(sys.argv[1]))
solver.set_parameters(nn.get_parameters())
loss.forward()
before = float(loss.d)
solver.zero_grad()
loss.backward()
solver.update()
loss.forward()
moved = [name for name, values in constants.items() if not np.array_equal(parameters[name].d, values)]
json.dump([before, float(loss.d), moved], open("nnabla.json", "w"))
"""


def trains(name: str, folder: Path) -> bool:
    def run(interpreter: str, code: str, *arguments: object) -> None:
        subprocess.run([os.environ[interpreter], "-c", code, *map(str, arguments)], cwd=folder, check=True)

    run("TRANSFORMERS_PYTHON", EXPORT_AND_TRAIN_IN_TORCH, name, LENGTH, LEARNING_RATE)
    model = netfmt.load(folder / "model.onnx", input_shapes={"input_ids": (-1, LENGTH), "attention_mask": (-1, LENGTH)})
    netfmt.save(folder / "model.nnp", model)
    (folder / "constants.json").write_text(json.dumps(sorted(model.parameters.frozen)))
    run("NNABLA_PYTHON", TRAIN_IN_NNABLA, LEARNING_RATE)

    expected = json.loads((folder / "torch.json").read_text())
    before, after, moved = json.loads((folder / "nnabla.json").read_text())
    print(f"{name}: loss {before:.5f} -> {after:.5f} in nnabla, {expected[0]:.5f} -> {expected[1]:.5f} in PyTorch")
    print(f"{name}: {len(moved)} of {len(model.parameters.frozen)} constants moved", *moved, flush=True)
    agrees = all(abs(ours - theirs) <= TOLERANCE for ours, theirs in zip((before, after), expected))
    return bool(after < before and agrees and not moved)


def main() -> int:
    results = []
    for name in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(trains(name, Path(scratch)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
