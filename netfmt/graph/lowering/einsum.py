"""Einsum, as a batched matrix product for each further input."""

from typing import NamedTuple

from netfmt import functions as F
from netfmt.graph.build.layout import expand, reshape, transpose
from netfmt.graph.dims import Dim, size_of
from netfmt.graph.lowering.registry import decomposes
from netfmt.graph.shapes.matrices import einsum_terms
from netfmt.graph.variable import Variable


class Term(NamedTuple):
    """A variable with a label for each axis. The axes of an ellipsis are "-1", "-2" and so on, from its end."""

    x: Variable
    labels: list[str]

    def arranged(self, labels: list[str]) -> Variable:
        return transpose(self.x, [self.labels.index(label) for label in labels])

    def keeping(self, wanted: set[str]) -> "Term":
        """The sum over every other axis."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        return Term(F.sum(self.x, axes), [label for label in self.labels if label in wanted]) if axes else self


def _labels(text: str, rank: int) -> list[str]:
    before, _, after = text.partition(".")
    return [*before, *map(str, range(len(before + after) - rank, 0)), *after]


def _diagonals(x: Variable, labels: list[str]) -> Term:
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == twice][:2]
        rest = [axis for axis in range(x.ndim) if axis not in pair]
        x, labels = F.matrix_diag_part(transpose(x, rest + pair)), [*(labels[axis] for axis in rest), twice]
    return Term(x, labels)


def _product(a: Term, b: Term, wanted: set[str], sizes: dict[str, Dim]) -> Term:
    a, b = a.keeping(wanted | set(b.labels)), b.keeping(wanted | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    inner = [label for label in a.labels if label not in wanted]
    rows, columns = ([label for label in term.labels if label not in batch + inner] for term in (a, b))
    left, right = (
        reshape(term.arranged(batch + own + inner), [size_of(sizes[k] for k in part) for part in (batch, own, inner)])
        for term, own in ((a, rows), (b, columns))
    )
    labels = batch + rows + columns
    return Term(reshape(F.batch_matmul(left, right, transpose_b=True), [sizes[label] for label in labels]), labels)


@decomposes("Einsum")
def einsum(*inputs: Variable, equation: str) -> Variable:
    texts, result_text = einsum_terms(equation)
    result = _labels(result_text, F.einsum(*inputs, equation=equation).ndim)
    terms = [_diagonals(x, _labels(text, x.ndim)) for x, text in zip(inputs, texts)]
    known = [pair for term in terms for pair in zip(term.labels, term.x.shape)]
    sizes = dict(sorted(known, key=lambda pair: pair[1] != 1))  # a size of 1 gives way to any other
    term, *others = (Term(expand(x, [sizes[label] for label in labels]), labels) for x, labels in terms)
    while others:
        other, *others = others
        term = _product(term, other, set(result).union(*(later.labels for later in others)), sizes)
    return term.keeping(set(result)).arranged(result)
