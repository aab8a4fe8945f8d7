"""Orders a network's functions and shares buffers among its values, by their lifetimes.

A variable always starts at the first byte of its buffer, so two values can share one only at different times.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netfmt.formats.nnb.faults import MOST_BUFFERS, may_overwrite
from netfmt.formats.nnb.file import Function, Memory, Network
from netfmt.graph.wiring import dependency_order

# What the search for a better plan may cost, in tries of one value in one buffer.
_SEARCH_STEPS = 30_000


class Lifetime(NamedTuple):
    """Function n reads at time 2n and writes at 2n + 1. It reads on, to 2n + 1, what it may not overwrite."""

    start: int
    end: int
    size: int
    memory: Memory


@dataclass
class _Buffer:
    """`spans` are the (start, end) of its values, in order."""

    size: int
    spans: list[tuple[int, int]] = field(default_factory=list)

    def gap(self, life: Lifetime) -> float | None:
        """The time between a value and its nearest neighbour here, or None if they would overlap."""
        at = bisect.bisect(self.spans, (life.start, life.end))
        before = life.start - self.spans[at - 1][1] if at else float("inf")
        after = self.spans[at][0] - life.end if at < len(self.spans) else float("inf")
        return min(before, after) if min(before, after) > 0 else None


# The buffer of each value.
Plan = dict[Memory, int]


def plan_buffers(network: Network) -> None:
    """Give a network, in which each value has a memory of its own, the order and the buffers that need least RAM.

    What does not fit in 16 buffers goes to blocks of the file, to which the runtime writes just as well.
    """
    candidates = []
    for order in _orders(network):
        lives = lifetimes(network, order)
        plans = [_greedy(lives, preference) for preference in _PREFERENCES]
        candidates += [(_cost(lives, plan), order, lives, plan) for plan in plans]
    _, network.functions, lives, plan = min(candidates, key=lambda candidate: candidate[0])
    plan = _searched(lives, plan)
    buffers = {number: Memory(size) for number, size in _sizes(lives, plan).items()}
    ports = {plan[view.memory] for view in (*network.inputs, *network.outputs)}
    ranked = sorted(buffers, key=lambda number: (number not in ports, -buffers[number].size))
    network.buffers = sorted((buffers[number] for number in ranked[:MOST_BUFFERS]), key=lambda memory: -memory.size)
    for number in ranked[MOST_BUFFERS:]:
        buffers[number].data = bytes(buffers[number].size)
    for view in network.views:
        if view.memory in plan:
            view.memory = buffers[plan[view.memory]]


def lifetimes(network: Network, order: Sequence[Function]) -> list[Lifetime]:
    starts = {view.memory: -1 for view in network.inputs}
    ends = dict(starts)
    for position, function in enumerate(order):
        for view in function.inputs:
            if view.memory in starts:
                ends[view.memory] = max(ends[view.memory], 2 * position + (not may_overwrite(function, view)))
        for view in function.outputs:
            starts.setdefault(view.memory, 2 * position + 1)
            ends[view.memory] = 2 * position + 1
    ends |= {view.memory: 2 * len(order) for view in network.outputs}
    # Version 2 counts a buffer's size in units of 4 bytes.
    return [Lifetime(start, ends[memory], memory.size + -memory.size % 4, memory) for memory, start in starts.items()]


def peak_bytes(lives: Sequence[Lifetime]) -> int:
    """The most that is alive at one time. No plan needs less."""
    changes = sorted(change for life in lives for change in ((life.start, life.size), (life.end + 1, -life.size)))
    return max(itertools.accumulate(change for _, change in changes), default=0)


def _orders(network: Network) -> list[list[Function]]:
    """As given; the longest chain first; and that, with each function as early as it frees more than it fills."""
    writers: dict[Memory, Function] = {}
    sources: dict[Function, list[Function]] = {}
    depths: dict[Function, int] = {}
    for function in network.functions:
        # The output is among them because a BatchMatmul follows the function that clears it.
        memories = (view.memory for view in (*function.inputs, *function.outputs))
        found = dict.fromkeys(writers[memory] for memory in memories if memory in writers)
        sources[function] = sorted(found, key=lambda source: -depths[source])
        depths[function] = 1 + max((depths[source] for source in found), default=0)
        writers |= {view.memory: function for view in function.outputs}
    ends = sorted((writers[view.memory] for view in network.outputs), key=lambda function: -depths[function])
    deepest_first = dependency_order(ends, sources.__getitem__)
    orders = [network.functions, deepest_first, _hastened(network, deepest_first, sources)]
    return [list(order) for order in dict.fromkeys(map(tuple, orders))]


def _hastened(network: Network, order: list[Function], sources: dict[Function, list[Function]]) -> list[Function]:
    """An unrolled recurrent layer would otherwise hold the result of every step until the last."""
    computed, kept = network.written_memories, {view.memory for view in network.outputs}
    reads = {f: list(dict.fromkeys(view.memory for view in f.inputs if view.memory in computed)) for f in order}
    readers: dict[Memory, dict[Function, None]] = defaultdict(dict)
    followers: dict[Function, list[Function]] = defaultdict(list)
    for function in order:
        for memory in reads[function]:
            readers[memory][function] = None
        for source in sources[function]:
            followers[source].append(function)
    waiting = Counter({function: len(sources[function]) for function in order})
    done: dict[Function, None] = {}

    def pays(function: Function) -> bool:
        freed = sum(len(readers[memory]) == 1 and memory not in kept for memory in reads[function])
        return not waiting[function] and freed >= len(function.outputs)

    for first in order:
        stack = [first]
        while stack:
            function = stack.pop()
            if function in done or not (function is first or pays(function)):
                continue
            done[function] = None
            waiting.subtract(followers[function])
            stack += followers[function]
            for memory in reads[function]:
                del readers[memory][function]
                if len(readers[memory]) == 1:
                    stack += readers[memory]
    return list(done)


# How to rank the buffers that are free for a value, given each one's size and the gap to its nearest value.
_PREFERENCES: tuple[Callable[[int, float], tuple[float, float]], ...] = (
    lambda size, gap: (gap, size),
    lambda size, gap: (-size, gap),
    lambda size, gap: (size, gap),
)


def _largest_first(lives: Sequence[Lifetime]) -> list[Lifetime]:
    """In this order, the first value of a buffer sets its size."""
    return sorted(lives, key=lambda life: (-life.size, life.start))


def _greedy(lives: Sequence[Lifetime], preference: Callable[[int, float], tuple[float, float]]) -> Plan:
    buffers: list[_Buffer] = []
    plan = {}
    for life in _largest_first(lives):
        # Looking at only so many keeps a network with thousands of live values linear.
        numbers = {*range(min(len(buffers), MOST_BUFFERS)), *range(len(buffers))[-4 * MOST_BUFFERS :]}
        gaps = ((number, buffers[number].gap(life)) for number in numbers)
        free = [(preference(buffers[number].size, gap), number) for number, gap in gaps if gap is not None]
        if not free:
            buffers.append(_Buffer(life.size))
        number = plan[life.memory] = min(free)[1] if free else len(buffers) - 1
        bisect.insort(buffers[number].spans, (life.start, life.end))
    return plan


def _sizes(lives: Sequence[Lifetime], plan: Plan) -> dict[int, int]:
    return {plan[life.memory]: life.size for life in sorted(lives, key=lambda life: life.size)}


def _cost(lives: Sequence[Lifetime], plan: Plan) -> tuple[bool, int, int]:
    sizes = _sizes(lives, plan)
    return len(sizes) > MOST_BUFFERS, sum(sizes.values()), len(sizes)


def _searched(lives: Sequence[Lifetime], best: Plan) -> Plan:
    """Tries other choices, depth first, for a smaller sum than the greedy one."""
    ordered, least, limit = _largest_first(lives), peak_bytes(lives), _cost(lives, best)[1]
    buffers: list[_Buffer] = []
    chosen: list[int] = []
    number = 0
    for _ in range(_SEARCH_STEPS):
        total = sum(buffer.size for buffer in buffers)
        if len(chosen) == len(ordered) and total < limit:
            best, limit = {life.memory: each for life, each in zip(ordered, chosen)}, total
        if limit <= least:
            break
        if total >= limit or number > min(len(buffers), MOST_BUFFERS - 1):
            if not chosen:
                break
            number, life = chosen.pop(), ordered[len(chosen)]
            buffers[number].spans.remove((life.start, life.end))
            if not buffers[number].spans:
                buffers.pop()
            number += 1
            continue
        life = ordered[len(chosen)]
        if number == len(buffers):
            buffers.append(_Buffer(life.size))
        if buffers[number].gap(life) is None:
            number += 1
            continue
        bisect.insort(buffers[number].spans, (life.start, life.end))
        chosen.append(number)
        number = 0
    return best
