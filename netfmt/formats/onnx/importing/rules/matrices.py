"""Matrix products."""

import string
from collections import Counter

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.onnx.importing.node import imports
from netfmt.graph.build.arithmetic import add, matmul, scaled
from netfmt.graph.build.layout import broadcast_shape, expand, move_axis, reshape, transpose
from netfmt.graph.dims import Shape, size_of
from netfmt.graph.variable import Variable

imports("MatMul")(matmul)


@imports("Gemm")
def gemm(
    a: Variable,
    b: Variable,
    c: Variable | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Variable:
    a = transpose(a, (1, 0)) if transA else a
    b = scaled(transpose(b, (1, 0)) if transB else b, alpha)
    if c is None or beta == 0:
        return F.affine(a, b)
    if c.shape in (b.shape[1:], (1, b.shape[1])):
        return F.affine(a, b, reshape(scaled(c, beta), b.shape[1:]))
    return add(F.affine(a, b), scaled(c, beta))


@imports("Det")
def det(x: Variable) -> Variable:
    return reshape(F.batch_det(reshape(x, (size_of(x.shape[:-2]), *x.shape[-2:]))), x.shape[:-2])


# An operand of Einsum, and a letter for each of its axes.
Term = tuple[Variable, str]


@imports("Einsum")
def einsum(*operands: Variable, equation: str) -> Variable:
    """As transposes and matrix products, which every runtime has."""
    subscripts, result = _spelled_out(equation.replace(" ", ""), operands)
    terms = [_without_repeats(x, letters) for x, letters in zip(operands, subscripts, strict=True)]
    term = terms[0]
    for index, other in enumerate(terms[1:], 2):
        term = _contracted(term, other, result + "".join(subscripts[index:]))
    return _arranged(_summed(term, result), result)


def _spelled_out(equation: str, operands: tuple[Variable, ...]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with spare letters in the place of "..."."""
    left, arrow, result = equation.partition("->")
    subscripts = left.split(",")
    ranks = [x.ndim - len(letters.replace("...", "")) for x, letters in zip(operands, subscripts, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(ranks)]
    if not arrow:
        result = "..." + "".join(sorted(c for c, count in Counter(left).items() if count == 1 and c.isalpha()))
    subscripts = [letters.replace("...", spare[len(spare) - rank :]) for letters, rank in zip(subscripts, ranks)]
    if [len(letters) for letters in subscripts] != [x.ndim for x in operands]:
        raise ShapeError(f'equation "{equation}" does not fit the ranks of the inputs')
    return subscripts, result.replace("...", spare)


def _arranged(term: Term, order: str) -> Variable:
    x, letters = term
    return transpose(x, [letters.index(letter) for letter in order])


def _without_repeats(x: Variable, letters: str) -> Term:
    """A letter that comes twice takes the diagonal."""
    while repeated := next((letter for letter in letters if letters.count(letter) > 1), None):
        pair = letters.index(repeated), letters.rindex(repeated)
        others = [axis for axis in range(x.ndim) if axis not in pair]
        x = F.matrix_diag_part(transpose(x, [*others, *pair]))
        letters = "".join(letters[axis] for axis in others) + repeated
    return x, letters


def _summed(term: Term, needed: str) -> Term:
    x, letters = term
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return F.sum(x, axes) if axes else x, "".join(letter for letter in letters if letter in needed)


def _contracted(left: Term, right: Term, needed: str) -> Term:
    left, right = _summed(left, needed + right[1]), _summed(right, needed + left[1])
    shared = "".join(letter for letter in left[1] if letter in right[1] and letter in needed)
    inner = "".join(letter for letter in left[1] if letter in right[1] and letter not in needed)
    rows, columns = ("".join(letter for letter in own if letter not in shared + inner) for _, own in (left, right))
    a, b = _arranged(left, shared + rows + inner), _arranged(right, shared + columns + inner)
    row_sizes = a.shape[len(shared) : len(shared + rows)]
    column_sizes = b.shape[len(shared) : len(shared + columns)]
    inner_sizes = broadcast_shape(a.shape[len(shared + rows) :], b.shape[len(shared + columns) :])

    def matrices(x: Variable, sizes: Shape) -> Variable:
        return reshape(expand(x, inner_sizes), (*x.shape[: len(shared)], size_of(sizes), size_of(inner_sizes)))

    product = matmul(matrices(a, row_sizes), move_axis(matrices(b, column_sizes), -1, -2))
    return reshape(product, product.shape[:-2] + row_sizes + column_sizes), shared + rows + columns
