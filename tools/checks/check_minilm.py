"""Imports the sentence encoder Xenova/all-MiniLM-L6-v2, and compares the results with ONNX Runtime's on the source.

The archive runs in real nnabla at a fixed length. The ONNX result keeps the length free.

Needs huggingface_hub, and NNABLA_PYTHON naming an interpreter that has nnabla. Downloads 90 MB.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import netfmt

LENGTH, VOCABULARY, TOLERANCE = 32, 30522, 1e-3

RUN_IN_NNABLA = """
import numpy as np
from nnabla.utils.load import load

feed = np.load("inputs.npz")
(executor,) = load(["model.nnp"], batch_size=len(feed["input_ids"]), context="cpu").executors.values()
for x in executor.dataset_assign:
    x.variable_instance.d = feed[x.name]
executor.forward_target.forward()
np.save("embeddings.npy", next(iter(executor.output_assign)).variable_instance.d)
"""


def sentences(batch: int, length: int = LENGTH) -> dict[str, np.ndarray]:
    """Seeded tokens, with padding after a different length in each row."""
    random = np.random.default_rng(batch)
    mask = (np.arange(length) < random.integers(4, length, (batch, 1))).astype(np.int64)
    tokens = random.integers(1000, VOCABULARY, mask.shape) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def main() -> int:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path)
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        netfmt.save(folder / "model.nnp", netfmt.load(path, input_shapes={"input_ids": (-1, LENGTH)}))
        for batch in (1, 3):
            feed = sentences(batch)
            np.savez(folder / "inputs.npz", **feed)
            subprocess.run([os.environ["NNABLA_PYTHON"], "-c", RUN_IN_NNABLA], cwd=folder, check=True)
            errors.append(np.abs(np.load(folder / "embeddings.npy") - session.run(None, feed)[0]).max())
            print(f"nnabla, batch {batch}: largest error {errors[-1]:.1e}")
        netfmt.convert(path, folder / "model.onnx")
        converted = onnxruntime.InferenceSession(folder / "model.onnx")
        print("ONNX inputs:", *(f"{x.name} {x.shape}" for x in converted.get_inputs()))
        for batch, length in (1, 7), (3, 50), (2, 300):
            feed = sentences(batch, length)
            errors.append(np.abs(converted.run(None, feed)[0] - session.run(None, feed)[0]).max())
            print(f"ONNX, batch {batch}, length {length}: largest error {errors[-1]:.1e}")
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
