"""Attention and the transformer. A sequence is (length, batch, features).

An additive mask is (target length, source length). A key padding mask is (batch, source length), with 1 for padding.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from netfmt import functions as F
from netfmt.builders.layers.initializers import Initializers, checked_param_init
from netfmt.builders.layers.linear import LinearLayers
from netfmt.builders.layers.normalization import NormalizationLayers
from netfmt.builders.layers.scope import Transform, dim_of, glorot
from netfmt.errors import ShapeError
from netfmt.graph.dims import Dim
from netfmt.graph.shapes.checks import expect
from netfmt.graph.variable import Variable
from netfmt.initializer import Rng

Mask = Variable | None

_PROJECTIONS = ("q", "k", "v", "out")
_LEAVES = [*(f"{x}_{kind}" for kind in ("weight", "bias") for x in _PROJECTIONS), "attn_bias_k", "attn_bias_v"]


class AttentionLayers(LinearLayers, NormalizationLayers):
    def multi_head_attention(
        self,
        query: Variable,
        key: Variable,
        value: Variable,
        num_heads: int = 12,
        dropout: float = 0.0,
        k_embed_dim: int | None = None,
        v_embed_dim: int | None = None,
        out_dim: int | None = None,
        rng: Rng | None = None,
        with_bias: bool = True,
        add_attn_bias: bool = False,
        additive_mask: Mask = None,
        key_padding_mask: Mask = None,
        fix_parameters: bool = False,
        param_init: Initializers = None,
        name: str | None = None,
    ) -> tuple[Variable, Variable]:
        """The output, and the attention weights as (batch * heads, target length, source length).

        Parameters, under `multi_head_attention/`: `q_weight` and `q_bias`, the same for `k`, `v` and `out`, and with
        `add_attn_bias` one more key and value, `attn_bias_k` and `attn_bias_v`.
        """
        kind = "multi_head_attention"
        make, given = self._maker(name, kind, fix_parameters), checked_param_init(param_init, _LEAVES)
        features = [dim_of(kind, x, 2) for x in (query, key, value)]
        key_size = features[0] if k_embed_dim is None else k_embed_dim
        value_size = features[2] if v_embed_dim is None else v_embed_dim
        if num_heads < 1 or key_size % num_heads or value_size % num_heads:
            raise ShapeError(
                f"{kind}: {num_heads} heads must divide the sizes of keys ({key_size}) and values ({value_size})"
            )
        length, batch = key.shape[:2]
        expect((query.shape[0], batch, features[0]), query=query.shape)
        expect((length, batch, features[2]), value=value.shape)
        expect((batch, length), key_padding_mask=key_padding_mask.shape if key_padding_mask else None)

        def drawn(leaf: str, shape: Sequence[Dim], fans: Sequence[Dim]) -> Variable:
            return make(leaf, shape, glorot(given.get(leaf), rng, fans))

        widths = key_size, key_size, value_size, value_size if out_dim is None else out_dim
        shapes = dict(zip(_PROJECTIONS, zip([*features, value_size], widths)))
        weights = [drawn(f"{x}_weight", shape, shape) for x, shape in shapes.items()]
        biases = [
            make(f"{x}_bias", shape[1:], given.get(f"{x}_bias")) if with_bias else None for x, shape in shapes.items()
        ]
        q, k, v = (F.affine(x, w, b, 2) for x, w, b in zip((query, key, value), weights, biases))
        if add_attn_bias:
            k = _appended(k, drawn("attn_bias_k", (1, 1, key_size), (key_size, 1)))
            v = _appended(v, drawn("attn_bias_v", (1, 1, value_size), (value_size, 1)))
            additive_mask, key_padding_mask = (
                mask and F.pad(mask, (0, 1)) for mask in (additive_mask, key_padding_mask)
            )
        attended, attention = _attend(q, k, v, num_heads, dropout, additive_mask, key_padding_mask)
        return F.affine(attended, weights[3], biases[3], 2), attention

    def transformer(
        self,
        src: Variable,
        tgt: Variable,
        embed_dim: int = 512,
        num_heads: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Transform = None,
        src_additive_mask: Mask = None,
        tgt_additive_mask: Mask = None,
        memory_additive_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        rng: Rng | None = None,
        add_attn_bias: bool = False,
        fix_parameters: bool = False,
        name: str | None = None,
    ) -> Variable:
        """Encodes `src`, and decodes `tgt` with it. Parameters: under `transformer/encoder00/` and so on."""
        sizes = embed_dim, num_heads, dim_feedforward, dropout, activation
        options: dict[str, Any] = {"rng": rng, "add_attn_bias": add_attn_bias, "fix_parameters": fix_parameters}
        src_masks = src_additive_mask, src_key_padding_mask
        tgt_masks = tgt_additive_mask, memory_additive_mask, tgt_key_padding_mask, memory_key_padding_mask
        with self._layer_scope(name, "transformer"):
            for layer in range(num_encoder_layers):
                src = self.transformer_encode(src, *sizes, *src_masks, **options, name=f"encoder{layer:02}")
            for layer in range(num_decoder_layers):
                tgt = self.transformer_decode(tgt, src, *sizes, *tgt_masks, **options, name=f"decoder{layer:02}")
        return tgt

    def transformer_encode(
        self,
        src: Variable,
        embed_dim: int,
        num_heads: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Transform = None,
        src_additive_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        rng: Rng | None = None,
        add_attn_bias: bool = False,
        fix_parameters: bool = False,
        name: str | None = None,
    ) -> Variable:
        """One encoder layer. Parameters: under `transformer_encode/`. As in nnabla, `rng` is not used."""
        block = _Block(self, "enc", embed_dim, num_heads, dropout, add_attn_bias, fix_parameters)
        with self._layer_scope(name, "transformer_encode"):
            src = block.attend("src_self_attn", src, src, src_additive_mask, src_key_padding_mask)
            return block.feed_forward(src, dim_feedforward, activation)

    def transformer_decode(
        self,
        tgt: Variable,
        memory: Variable,
        embed_dim: int,
        num_heads: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Transform = None,
        tgt_additive_mask: Mask = None,
        memory_additive_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        rng: Rng | None = None,
        add_attn_bias: bool = False,
        fix_parameters: bool = False,
        name: str | None = None,
    ) -> Variable:
        """One decoder layer. Parameters: under `transformer_decode/`. As in nnabla, `rng` is not used."""
        block = _Block(self, "dec", embed_dim, num_heads, dropout, add_attn_bias, fix_parameters)
        with self._layer_scope(name, "transformer_decode"):
            tgt = block.attend("tgt_self_attn", tgt, tgt, tgt_additive_mask, tgt_key_padding_mask)
            tgt = block.attend("tgt_memory_attn", tgt, memory, memory_additive_mask, memory_key_padding_mask)
            return block.feed_forward(tgt, dim_feedforward, activation)


@dataclass
class _Block:
    """The steps of one encoder or decoder layer. Each adds to its input and normalizes the sum."""

    layers: AttentionLayers
    prefix: str
    embed_dim: int
    num_heads: int
    dropout: float
    add_attn_bias: bool
    fix: bool
    steps: int = 0

    def attend(self, name: str, x: Variable, memory: Variable, additive_mask: Mask, key_padding_mask: Mask) -> Variable:
        if dim_of("transformer", x, 2) != self.embed_dim:
            raise ShapeError(f"transformer of {x.shape}: the last size must be embed_dim, {self.embed_dim}")
        attended, _ = self.layers.multi_head_attention(
            x,
            memory,
            memory,
            self.num_heads,
            add_attn_bias=self.add_attn_bias,
            additive_mask=additive_mask,
            key_padding_mask=key_padding_mask,
            fix_parameters=self.fix,
            name=name,
        )
        return self._add_and_normalize(x, attended)

    def feed_forward(self, x: Variable, width: int, activation: Transform) -> Variable:
        wide = self.layers.affine(x, width, 2, fix_parameters=self.fix, name=f"{self.prefix}_affine1")
        wide = _dropped((activation or F.relu)(wide), self.dropout)
        narrow = self.layers.affine(wide, self.embed_dim, 2, fix_parameters=self.fix, name=f"{self.prefix}_affine2")
        return self._add_and_normalize(x, narrow)

    def _add_and_normalize(self, x: Variable, change: Variable) -> Variable:
        self.steps += 1
        total, name = x + _dropped(change, self.dropout), f"{self.prefix}_layer_norm{self.steps}"
        y: Variable = self.layers.layer_normalization(total, (0, 1), fix_parameters=self.fix, name=name)
        return y


def _attend(
    q: Variable, k: Variable, v: Variable, heads: int, dropout: float, additive_mask: Mask, key_padding_mask: Mask
) -> tuple[Variable, Variable]:
    batch = q.shape[1]

    def by_head(x: Variable) -> Variable:
        return F.transpose(x.reshape((x.shape[0], batch * heads, x.shape[2] // heads)), (1, 0, 2))

    scores = F.batch_matmul(by_head(q * int(q.shape[2] // heads) ** -0.5), by_head(k), transpose_b=True)
    if additive_mask:
        scores += additive_mask.reshape((1, *additive_mask.shape))
    if key_padding_mask:
        shape = batch, heads, *scores.shape[1:]
        is_padding = F.broadcast(key_padding_mask.reshape((batch, 1, 1, k.shape[0])), shape)
        scores = F.where(is_padding, F.constant(-math.inf, shape), scores.reshape(shape)).reshape(scores.shape)
    attention = _dropped(F.softmax(scores, 2), dropout)
    attended = F.transpose(F.batch_matmul(attention, by_head(v)), (1, 0, 2))
    return attended.reshape((q.shape[0], batch, v.shape[2])), attention


def _appended(sequence: Variable, step: Variable) -> Variable:
    return F.concatenate(sequence, F.broadcast(step, (1, *sequence.shape[1:])), axis=0)


def _dropped(x: Variable, rate: float) -> Variable:
    return F.dropout(x, rate) if rate > 0 else x
