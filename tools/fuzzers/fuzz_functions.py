"""Draw random calls of nnabla's functions, and compare netfmt with real nnabla, which NNABLA_PYTHON names.

Both must accept the same calls and give the same shapes. With --to, the saved model must also give nnabla's values.
Each finding is printed as a line for tests/support/function_cases/cases.txt. nnabla leaves some shapes
unchecked and then
reads past its arrays, so a call that only netfmt refuses is listed by --verbose, but is no fault.
"""

import argparse
import collections
import fnmatch
import random
import re
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from netfmt.errors import UnsupportedError
from netfmt.graph.catalogue import spec_of
from netfmt.graph.dims import OPEN, depends_on_data
from tests.support.function_cases.mutations import INDEXED, mutated, resized
from tests.support.function_cases.running import UNRUNNABLE, export, in_nnabla, inferred
from tests.support.function_cases.table import CASES, differences
from tests.support.oracles import jobs

FAULTS = ("too lenient", "wrong shape", "wrong values", "invalid file", "crashed")
# netfmt takes these on purpose, and writes them in a form that nnabla runs.
TAKEN = re.compile("needs at least 2 (inputs|outputs)|Size of (stop|step) and start")


def draw(cases, count, generator):
    """Yield calls, mostly valid ones, each with whether its operands' values still suit it."""
    families = collections.defaultdict(list)
    for case in cases:
        families[case.type].append(case)
    weights = [len(family) + len(spec_of(kind).arguments) for kind, family in families.items()]
    for family in generator.choices(list(families.values()), weights, k=count):
        for _ in range(generator.choice([1, 8, 8])):
            changes = generator.choice([0, 1, 1, 2, 3])
            case = mutated(resized(generator.choice(family), generator), generator, changes)
            try:
                case.arrays  # noqa: B018
            except (ValueError, IndexError):  # no values exist for such a shape
                continue
            if not isinstance(inferred(case), str):
                break
        if "arrays" in vars(case):
            yield case, not (changes and INDEXED.fullmatch(case.type))


def overreaches(shape, start=(), stop=(), step=()):
    """Whether a Slice has bounds that make nnabla read outside its input. netfmt clips them, as NumPy does."""
    starts = (at != OPEN and not -size <= at < size for size, at in zip(shape[::-1], start[::-1]))
    return any(starts) or any(at < -size - 1 for size, at in zip(shape[::-1], stop[::-1]))


def judge_shapes(case, theirs, values_suit):
    ours = inferred(case)
    if isinstance(ours, str):
        return ("rejected by both", "") if isinstance(theirs, str) else ("too strict", ours)
    if case.type == "Slice" and overreaches(case.arrays[0].shape, **case.arguments):
        return "nnabla cannot run", ""
    if isinstance(theirs, str):
        excused = TAKEN.search(theirs) or (not values_suit and " in setup" not in theirs)
        return "nnabla cannot run" if excused else "too lenient", theirs[-200:]
    shapes = [array.shape for array in theirs]
    pairs = [pair for mine, real in zip(ours, shapes) for pair in zip(mine, real)]
    if list(map(len, ours)) != list(map(len, shapes)) or any(
        dim != size and not depends_on_data(dim) for dim, size in pairs
    ):
        return "wrong shape", f"{ours}, expected {shapes}"
    return "ok", ""


def judge_values(expected, target):
    """Yield a verdict for each case in `expected`, which holds nnabla's outputs."""
    with tempfile.TemporaryDirectory() as scratch:
        results = {}
        for number, case in enumerate(expected):
            try:
                results[case] = export(case, target, Path(scratch, str(number)))
            except UnsupportedError as error:
                yield case, ("refused", str(error))
            except Exception as error:
                yield case, ("crashed", repr(error)[:300])
        if target != "onnx":
            results = dict(zip(results, jobs.run("nnabla" if target == "nnp" else target, list(results.values()))))
    for case, outputs in results.items():
        if isinstance(outputs, str):
            excused = target == "nnp" and UNRUNNABLE.search(outputs)
            yield case, ("nnabla cannot run" if excused else "invalid file", outputs[:300])
            continue
        if target == "mxnet":  # which has no arrays without axes
            outputs = [y if real.ndim else y.squeeze() for y, real in zip(outputs, expected[case], strict=True)]
        problem = differences(outputs, expected[case], case.is_random)
        yield case, ("wrong values" if problem else "ok", problem)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--to", choices=["onnx", "mxnet", "nnp"], help="also compare the values of a saved model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="function types, such as '*Pooling'")
    parser.add_argument("--table", action="store_true", help="run the table's own cases, unchanged")
    parser.add_argument("--verbose", action="store_true", help="also list what netfmt refuses")
    options = parser.parse_args()
    cases = [case for case in CASES if any(fnmatch.fnmatchcase(case.type, glob) for glob in options.only)]
    generator = random.Random(options.seed)
    drawn = dict.fromkeys(cases, True) if options.table else dict(draw(cases, options.count, generator))
    results = dict(zip(drawn, in_nnabla(drawn)))
    verdicts = {case: judge_shapes(case, results[case], suits) for case, suits in drawn.items()}
    if options.to:
        sound = {case: results[case] for case, suits in drawn.items() if suits and verdicts[case][0] == "ok"}
        if options.to == "nnp":  # its loader fixes each shape before it sees any data
            sound = {
                case: sound[case] for case in sound if not any(depends_on_data(*shape) for shape in inferred(case))
            }
        verdicts.update(judge_values(sound, options.to))
    shown = (*FAULTS, "too strict", "refused") if options.verbose else FAULTS
    for case, (verdict, detail) in sorted(verdicts.items(), key=lambda item: (item[1][0], item[0].type)):
        if verdict in shown:
            print(f"{spec_of(case.type).python_name} | {case.source}  # {verdict}: {detail}")
    counts = collections.Counter(verdict for verdict, _ in verdicts.values())
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return any(counts[verdict] for verdict in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
