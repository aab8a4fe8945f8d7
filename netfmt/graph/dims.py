"""A size is an integer, or a small polynomial in free sizes, with floor division, `min` and `max`.

Arithmetic is exact for every value of the free sizes. Whatever needs a number, such as `int()` or a comparison whose
answer depends on them, raises SymbolicError.
"""

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from netfmt.errors import ShapeError

# Slice's bound for "to the end", in the direction of the step.
OPEN = 2**31 - 1

# Past these, an expression is of no use to anyone, and a hostile file could make it grow without end.
_MOST_TERMS = 128
_LONGEST_TEXT = 2000
_MOST_BRANCHES = 6


class SymbolicError(ShapeError):
    """Something needs numbers for the free `sizes`. `solution` has the value of one, if only that value would do."""

    def __init__(self, message: str, sizes: "Iterable[Dim]" = (), solution: "Sizes | None" = None) -> None:
        super().__init__(message)
        self.sizes = symbols_in(sizes)
        self.solution = dict(solution or {})


@dataclass(frozen=True, order=True)
class Atom:
    """What a polynomial is made of: a symbol, which has no `operands`, or else "//", "min" or "max" of them."""

    key: str
    operation: str = field(default="", compare=False)
    operands: "tuple[Dim, ...]" = field(default=(), compare=False)


Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]


class Symbolic:
    """A size that is not a number. `terms` has the coefficient of each product of atoms. `==` compares the forms."""

    __slots__ = ("_key", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self._key = _text(self.terms)
        if len(terms) > _MOST_TERMS or len(self._key) > _LONGEST_TEXT:
            raise SymbolicError("the size is too complex to follow", [self])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return re.sub(r"\?\d+", "?", self._key)

    def __add__(self, other: "Dim") -> "Dim":
        return _sum(self, other)

    def __mul__(self, other: "Dim") -> "Dim":
        return _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + other * -1

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: "Dim") -> "Dim":
        return _floor_divide(other, self)

    def __mod__(self, other: "Dim") -> int:
        """The remainder, if it is the same at every size. `remainder` gives it in any case."""
        return int(remainder(self, other))

    def __rmod__(self, other: "Dim") -> int:
        return int(remainder(other, self))

    def __ge__(self, other: "Dim") -> bool:
        return _decide(self - other, self, other)

    def __gt__(self, other: "Dim") -> bool:
        return _decide(self - other - 1, self, other)

    def __le__(self, other: "Dim") -> bool:
        return not self > other

    def __lt__(self, other: "Dim") -> bool:
        return not self >= other

    def __int__(self) -> NoReturn:
        raise SymbolicError(f"it needs a number for the size {self}", [self])


Dim = int | Symbolic
Shape = tuple[Dim, ...]
# A value for each of some symbols.
Sizes = Mapping[Symbolic, Dim]


def symbol(name: str) -> Symbolic:
    """The free size of that name, which is 1 or more. "batch" is the batch."""
    assert name.isidentifier(), name
    return _from_atom(Atom("B" if name == "batch" else name))


def unnamed_size(input_name: str, axis: int) -> Symbolic:
    """A free size that is called after its place, such as "image_2"."""
    stem = re.sub(r"^(?=\d)|\W", "_", input_name, flags=re.ASCII)
    return symbol(f"{stem}_{axis}")


def data_size() -> Symbolic:
    """A new symbol for a size that only the data tells, which may be 0."""
    return _from_atom(Atom(f"?{next(_DATA_SIZES)}"))


def parse_size(text: str) -> Dim:
    """A size as people write it: "224", "height" or "16*rows". Raises ValueError for anything else."""
    if match := re.fullmatch(r"(?:([1-9]\d{0,8})\s*\*\s*)?([A-Za-z_]\w{0,63})", text.strip(), re.ASCII):
        return int(match[1] or 1) * symbol(match[2])
    return int(text)


def size_text(dim: Dim) -> str:
    """A size as a file or a result shows it, with the batch by its full name."""
    return re.sub(r"\bB\b", "batch", repr(dim))


def symbols_in(dims: Iterable[object]) -> tuple[Symbolic, ...]:
    """The symbols that the sizes are made of, in order of first use."""
    found: dict[Symbolic, None] = {}
    for dim in dims:
        if isinstance(dim, Symbolic):
            for atom in itertools.chain.from_iterable(dim.terms):
                found |= dict.fromkeys(symbols_in(atom.operands) if atom.operands else [_from_atom(atom)])
    return tuple(found)


def depends_on_data(*dims: object) -> bool:
    return any(isinstance(dim, Symbolic) and "?" in dim._key for dim in dims)


def follows_batch(dim: object) -> bool:
    """Whether it is a multiple of the batch."""
    return isinstance(dim, Symbolic) and dim.terms.keys() == BATCH.terms.keys()


def linear_form(dim: Dim) -> tuple[int, Symbolic, int] | None:
    """`(factor, symbol, offset)`, if the size is `factor * symbol + offset`."""
    match [(monomial, factor) for monomial, factor in _terms(dim).items() if monomial]:
        case [((atom,), factor)] if not atom.operands:
            return factor, _from_atom(atom), _terms(dim).get((), 0)
    return None


def size_of(shape: Iterable[Dim]) -> Dim:
    """The number of elements."""
    product: Dim = math.prod(shape)
    return product


def is_fixed(shape: Iterable[object]) -> bool:
    return not any(isinstance(dim, Symbolic) for dim in shape)


def require_fixed(shape: Iterable[Dim]) -> tuple[int, ...]:
    """The shape as integers, or SymbolicError."""
    dims = tuple(shape)
    if not is_fixed(dims):
        raise SymbolicError(f"it needs numbers for the sizes {dims}", dims)
    return tuple(map(int, dims))


def whole_number(value: Any) -> int:
    """Raises TypeError for anything else. Scripts for nnabla write sizes such as `channels / 2`, which is a float."""
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else operator.index(value)


def remainder(a: Dim, b: Dim) -> Dim:
    return a - a // b * b


def ceil_divide(a: Dim, b: Dim) -> Dim:
    """For a positive `b`."""
    return (a + b - 1) // b


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims)


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims)


def always_at_least(dim: Dim, bound: Dim) -> bool:
    """Whether `dim >= bound` can be proved for every value of the free sizes."""
    return _lower_bound(dim - bound) >= 0


def evaluate(dim: Dim, value_of: Callable[[Symbolic], Any], operations: Mapping[str, Callable[[Any, Any], Any]]) -> Any:
    """Work a size out in any values that have `+` and `*`. `operations` has "//", "min" and "max" for them.

    `value_of` is asked for each part before that is taken apart, and may answer None for any but a symbol.
    """
    if not isinstance(dim, Symbolic):
        return dim
    if (known := value_of(dim)) is not None:
        return known
    if (atom := _as_atom(dim)) is not None:
        return functools.reduce(operations[atom.operation], [evaluate(x, value_of, operations) for x in atom.operands])
    products = []
    for monomial, factor in dim.terms.items():
        values = [evaluate(_from_atom(atom), value_of, operations) for atom in monomial]
        products.append(functools.reduce(operator.mul, values if values and factor == 1 else [*values, factor]))
    return functools.reduce(operator.add, products)


def substitute(shape: Iterable[Dim], sizes: Sizes) -> Shape:
    """The shape with values in the place of some symbols."""

    def value_of(dim: Symbolic) -> Dim | None:
        atom = _as_atom(dim)
        return sizes.get(dim, dim if atom and not atom.operands else None)

    return tuple(evaluate(dim, value_of, {"//": operator.floordiv, "min": minimum, "max": maximum}) for dim in shape)


def at_batch(shape: Iterable[Dim], batch_size: int) -> Shape:
    """The shape at one batch size. Other free sizes stay."""
    return substitute(shape, {BATCH: batch_size})


def equal_size(a: Dim, b: Dim, problem: str) -> Dim:
    """The one size that both must be, or an error that says `problem`.

    Two expressions whose equality cannot be proved, as at a U-Net's skip connection, are taken to be equal, since the
    source fails at run time where they are not. The batch alone is never assumed anything of.
    """
    if a == b:
        return a
    if not depends_on_data(a, b):
        only_batch = symbols_in((a, b)) == (BATCH,)
        if not only_batch and (always_at_least(a, b + 1) or always_at_least(b, a + 1)):
            raise ShapeError(problem)
        if only_batch or is_fixed([a]) or is_fixed([b]):
            form = linear_form(a - b)
            solution = {form[1]: -form[2] // form[0]} if form and form[2] % form[0] == 0 else None
            raise SymbolicError(problem, (a, b), solution)
    return min(a, b, key=lambda dim: (isinstance(dim, Symbolic), depends_on_data(dim), len(repr(dim))))


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Symbolic) else {(): operator.index(dim)}


def _from_atom(atom: Atom) -> Symbolic:
    return Symbolic({(atom,): 1})


def _as_atom(dim: Dim) -> Atom | None:
    match list(_terms(dim).items()):
        case [((atom,), 1)]:
            return atom
    return None


# A network has few distinct sizes, and each of its layers works them out again.
@functools.lru_cache(4096, typed=True)
def _sum(a: Dim, b: Dim) -> Dim:
    return _collected([*_terms(a).items(), *_terms(b).items()])


@functools.lru_cache(4096, typed=True)
def _product(a: Dim, b: Dim) -> Dim:
    pairs = itertools.product(_terms(a).items(), _terms(b).items())
    return _collected((tuple(sorted(x + y)), m * n) for (x, m), (y, n) in pairs)


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: Terms = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = {monomial: factor for monomial, factor in sums.items() if factor}
    return Symbolic(kept) if any(kept) else kept.get((), 0)


def _key(dim: Dim, bracketed: bool = False) -> str:
    if not isinstance(dim, Symbolic):
        return str(dim)
    atom = _as_atom(dim)
    return f"({dim._key})" if bracketed and (atom is None or atom.operation == "//") else dim._key


def _text(terms: Terms) -> str:
    """Python's syntax, with the terms that are added first."""
    text = ""
    for monomial, factor in sorted(terms.items(), key=lambda term: term[1] < 0):
        is_alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and bool(text)))
        parts = [f"({atom.key})" if atom.operation == "//" and not is_alone else atom.key for atom in monomial]
        if abs(factor) != 1 or not parts:
            parts.insert(0, str(abs(factor)))
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[factor < 0] + "*".join(parts)
    return text


def _quotient(a: Dim, b: Dim) -> Symbolic:
    return _from_atom(Atom(f"{_key(a, bracketed=True)} // {_key(b, bracketed=True)}", "//", (a, b)))


def _floor_divide(a: Dim, b: Dim) -> Dim:
    """In one form, so that five halvings that round up give `(H + 31) // 32`."""
    if isinstance(b, Symbolic):
        exact = _exact_quotient(a, b)
        return _quotient(a, b) if exact is None else exact
    if b < 0:
        return -a // -b
    whole = _collected((monomial, factor // b) for monomial, factor in _terms(a).items())
    rest = a - whole * b
    if not isinstance(rest, Symbolic):
        return whole
    shared = math.gcd(b, *(factor for monomial, factor in rest.terms.items() if monomial))
    rest, b = _collected((monomial, factor // shared) for monomial, factor in rest.terms.items()), b // shared
    for monomial, factor in _terms(rest).items():
        if factor == 1 and len(monomial) == 1 and monomial[0].operation == "//":
            numerator, denominator = monomial[0].operands
            if isinstance(denominator, int):
                return whole + (numerator + (rest - _from_atom(monomial[0])) * denominator) // (denominator * b)
    return whole + _quotient(rest, b)


def _exact_quotient(a: Dim, b: Symbolic) -> Dim | None:
    """Long division, or None if it leaves a remainder."""
    (divisor, divisor_factor), *_ = b.terms.items()
    result: Dim = 0
    while a != 0:
        (monomial, factor), *_ = _terms(a).items()
        atoms = list(monomial)
        for atom in divisor:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if factor % divisor_factor:
            return None
        term = _collected([(tuple(atoms), factor // divisor_factor)])
        result, a = result + term, a - term * b
    return result


def _extreme(operation: str, dims: Iterable[Dim]) -> Dim:
    """Nested ones are flattened, and operands that can never win are dropped."""
    operands: list[Dim] = []
    for dim in dims:
        offset = _terms(dim).get((), 0)
        inner = _as_atom(dim - offset)
        operands += [x + offset for x in inner.operands] if inner and inner.operation == operation else [dim]

    def wins(a: Dim, b: Dim) -> bool:
        return always_at_least(a, b) if operation == "max" else always_at_least(b, a)

    kept: list[Dim] = []
    for dim in operands:
        if not any(wins(other, dim) for other in kept):
            kept = [*(other for other in kept if not wins(dim, other)), dim]
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=lambda dim: (not isinstance(dim, Symbolic), _key(dim)))
    return _from_atom(Atom(f"{operation}({', '.join(map(_key, kept))})", operation, tuple(kept)))


def _decide(margin: Dim, size: Dim, other: Dim) -> bool:
    """Whether `margin >= 0`."""
    if _lower_bound(margin) >= 0:
        return True
    if _lower_bound(-margin) > 0:
        return False
    raise SymbolicError(f"it needs to know whether {size} is larger than {other}", (size, other))


@functools.lru_cache(maxsize=4096)
def _lower_bound(dim: Dim, branches: int = _MOST_BRANCHES) -> float:
    """A value that the size is never below. Atoms are opened one by one, which shows that `H - H // 2` is positive."""
    if not isinstance(dim, Symbolic):
        return dim
    bound = sum(_term_bound(monomial, factor) for monomial, factor in dim.terms.items())
    for monomial, factor in dim.terms.items() if branches else ():
        if len(monomial) != 1 or not monomial[0].operands:
            continue
        operation, operands = monomial[0].operation, monomial[0].operands
        rest = dim - factor * _from_atom(monomial[0])
        if operation != "//":
            bounds = [_lower_bound(rest + factor * operand, branches - 1) for operand in operands]
            return max(bound, max(bounds) if (operation == "max") == (factor > 0) else min(bounds))
        if isinstance(divisor := operands[1], int):
            lost = max(factor, 0) * (divisor - 1)
            scaled = _lower_bound(divisor * rest + factor * operands[0] - lost, branches - 1)
            return bound if scaled == -math.inf else max(bound, -(-scaled // divisor))
    return bound


def _term_bound(monomial: Monomial, factor: int) -> float:
    if not monomial:
        return factor
    bounds = [_atom_bound(atom) for atom in monomial]
    return factor * math.prod(bounds) if factor > 0 and min(bounds) >= 0 else -math.inf


def _atom_bound(atom: Atom) -> float:
    if not atom.operands:
        return 0 if atom.key.startswith("?") else 1
    bounds = [_lower_bound(operand) for operand in atom.operands]
    if atom.operation != "//":
        return max(bounds) if atom.operation == "max" else min(bounds)
    if min(bounds) < 0:
        return -math.inf
    return bounds[0] // atom.operands[1] if isinstance(atom.operands[1], int) else 0


_DATA_SIZES = itertools.count()
BATCH = symbol("batch")
