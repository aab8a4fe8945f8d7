"""What netfmt refuses to read, so that a hostile or damaged file fails quickly."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from netfmt.errors import LimitError

GRAPH_BYTES = 1 << 30
NESTING_DEPTH = 64
MEMBERS = 100_000
ZIP_DIRECTORY_BYTES = 16 << 20
HEADER_BYTES = 256 << 20
INFLATED_BYTES = 64 << 30
UNROLLED_NODES = 1_000_000
FOLDED_CONSTANT_BYTES = 1 << 30
RANK = 32
TENSORS = 1_000_000
# Data may inflate by any ratio up to the first size, and text up to the second. Past that, by INFLATION_RATIO at most.
FREELY_INFLATED_BYTES = 1 << 30
FREELY_INFLATED_TEXT_BYTES = 64 << 20
INFLATION_RATIO = 100


def check(what: str, amount: int, limit: int) -> None:
    """Refuse an `amount` past its `limit`. `what` reads like 'net.nnp: the number of members'."""
    if amount > limit:
        raise LimitError(f"{what} is {amount:,}, past netfmt's limit of {limit:,}")


def check_inflation(what: str, inflated: int, stored: int, free: int = FREELY_INFLATED_BYTES) -> None:
    """Refuse `stored` bytes that claim to unpack to far more than any real model does."""
    check(f"{what}: the inflated size", inflated, min(max(free, stored * INFLATION_RATIO), INFLATED_BYTES))


# What one read or write may spend on things that the file does not hold as they are.
BUDGET = {"nodes": UNROLLED_NODES, "bytes": FOLDED_CONSTANT_BYTES, "operations": 2_000_000_000}

_spent: ContextVar[Counter[str] | None] = ContextVar("spent", default=None)


@contextmanager
def budget() -> Iterator[None]:
    """Add up all that is spent inside, so that many small requests cannot ask for more than one large one."""
    outer = _spent.get()
    token = _spent.set(Counter() if outer is None else outer)
    try:
        yield
    finally:
        _spent.reset(token)


def spend_on_inflation(what: str, inflated: int, stored: int) -> None:
    """Announce tensors that will be larger than their file. Only what no real ratio explains comes off the budget."""
    check_inflation(what, inflated, stored)
    spend(f"inflating {what}", bytes=max(inflated - stored * INFLATION_RATIO, 0))


def spend(what: str, **amounts: int) -> None:
    """Announce `nodes`, `bytes` or `operations` before the work is done. `what` reads like 'unrolling Loop "a"'."""
    spent = _spent.get()
    for kind, amount in amounts.items():
        total = amount + (spent[kind] if spent is not None else 0)
        check(f"with {what}, the number of {kind}", total, BUDGET[kind])
        if spent is not None:
            spent[kind] = total
