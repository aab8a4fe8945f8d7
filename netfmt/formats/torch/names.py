"""What to call a layer or a weight in the code, from what the source calls it."""

import re

from netfmt.formats.layer_names import says_nothing
from netfmt.formats.torch.syntax import identifier
from netfmt.graph.program import Program
from netfmt.graph.variable import Call, Variable

# nnabla puts a weight in "<layer>/<kind>/<role>", MXNet in "<layer>_<role>" and PyTorch in "<layer>.<role>".
_NNABLA_KINDS = "affine|(depthwise_)?(de)?conv|bn|embed|prelu|lstm|gru|rnn|[a-z]+_normalization"
_WEIGHT_OF_A_LAYER = re.compile(
    rf"(?P<layer>.+?)((/({_NNABLA_KINDS}))?/(W|b|beta|gamma|mean|var|slope|weight(_l0)?|bias)"
    r"|(_[lr]\d_[ih]2h)?[._](weight|bias|gamma|beta|alpha|parameters|(running|moving)_(mean|var))(_[ih]h_l\d+)?)"
)
_GENERATED = re.compile(r"@.*|(onnx::|val_|_v_|node_|permute|_\d).*|[\d_]*|.*_output_\d+", re.DOTALL)
# Gluon starts every name with that of the outermost block, such as "resnetv10_".
_BLOCK_PREFIX = re.compile(r"[a-z][a-z0-9]*\d_(?=[a-z])")


class Names:
    def __init__(self, program: Program) -> None:
        layers = {match["layer"] for x in program.parameters if (match := _WEIGHT_OF_A_LAYER.fullmatch(x.name))}
        prefixes = {match[0] if (match := _BLOCK_PREFIX.match(name)) else "" for name in layers}
        self._prefix = prefixes.pop() if len(prefixes) == 1 and len(layers) > 1 else ""

    def layer(self, call: Call, weight: Variable | None, kind: str) -> str:
        """The name in its weight, which is the one that checkpoints and training scripts use, or else its own."""
        if weight is not None and (match := _WEIGHT_OF_A_LAYER.fullmatch(weight.name)):
            return self._cleaned(match["layer"], kind)
        if says_nothing(call.name, call.type) or _GENERATED.fullmatch(call.name):
            return kind
        name = call.name.removesuffix("_fwd")
        if name.startswith("/"):  # PyTorch's exporter writes "/layer1/layer1.0/conv1/Conv"
            scopes = name.split("/")[1:-1]
            name = "/".join(
                scope for scope, inner in zip(scopes, [*scopes[1:], ""]) if not inner.startswith(f"{scope}.")
            )
        return self._cleaned(name, kind)

    def value(self, name: str, kind: str) -> str:
        return kind if _GENERATED.fullmatch(name) else self._cleaned(name, kind)

    def _cleaned(self, name: str, kind: str) -> str:
        return identifier(name.removeprefix(self._prefix), kind)
