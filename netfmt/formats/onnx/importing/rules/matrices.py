"""Matrix products."""

from netfmt import functions as F
from netfmt.formats.onnx.importing.node import imports
from netfmt.formats.onnx.importing.rules.arithmetic import as_floats
from netfmt.graph.build.arithmetic import add, matmul, scaled
from netfmt.graph.build.layout import expand, reshape, transpose
from netfmt.graph.dims import Dim, size_of
from netfmt.graph.shapes.matrices import einsum_terms
from netfmt.graph.variable import Variable, cast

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
    if a.dtype.kind != "f" and not (alpha.is_integer() and beta.is_integer()):
        floats = as_floats(a), as_floats(b), c and as_floats(c)
        return cast(gemm(*floats, alpha=alpha, beta=beta, transA=transA, transB=transB), a.dtype)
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


@imports("Einsum")
def einsum(*operands: Variable, equation: str) -> Variable:
    """ONNX stretches an axis of size 1 to the others of its label, and nnabla does not."""
    labels = [term.replace(".", "." * (x.ndim - len(term) + 1)) for term, x in zip(einsum_terms(equation)[0], operands)]
    pairs = [list(zip(term, x.shape, strict=True)) for term, x in zip(labels, operands, strict=True)]
    sizes: dict[str, Dim] = {label: size for axes in pairs for label, size in axes if size != 1 and label != "."}
    shapes = [[sizes.get(label, 1) if size == 1 else size for label, size in axes] for axes in pairs]
    return F.einsum(*map(expand, operands, shapes), equation=equation.replace(" ", ""))
