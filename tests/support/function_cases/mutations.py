"""Draws new cases from those in the table: other sizes, arguments and ranks. Many are invalid, on purpose."""

import ast
import dataclasses
import re

from netfmt.graph.catalogue import spec_of

# These concern only memory or training, or follow from the operands.
KEPT = {"inplace", "seed", "dtype", "dropout", "inq_iterations", "selection_algorithm", "no_scale", "no_bias"}
AXES = {"base_axis", "axis", "channel_axis", "dim"}
# The values of these functions' operands are indices or counts, which fit only the shapes that the table gives.
INDEXED = re.compile(r"Embed|Gather.*|.*Scatter.*|.*calCrossEntropy|SoftmaxCr.*|TopNError|Confusion.*|.*Sequence|Roi.*")


def resized(case, random):
    """The case with a number for each letter. Half of the time the batch stays a letter."""
    sizes = {letter: random.choice([1, 2, 2, 3, 3, 4, 5]) for letter in "CDKM"}
    sizes |= {letter: random.randint(1, random.choice([6, 12, 24])) for letter in "HWL"} | {
        "B": random.choice("BBBB1134")
    }
    return dataclasses.replace(case, source=re.sub(r"\b[A-Z]\b", lambda found: str(sizes[found[0]]), case.source))


def mutated(case, random, changes):
    """The case after some changes to its arguments and operands."""
    call = ast.parse(f"call({case.source})", mode="eval").body
    operands = [node for node in ast.walk(call) if getattr(getattr(node, "func", None), "id", "") in ("x", "w")]
    for _ in range(changes):
        if random.random() < 0.7:
            _change_argument(case, call, max((len(node.args) for node in operands), default=0), random)
        elif operands:
            random.choice([_add_axis, _drop_axis, _change_size, _change_storage])(operands, random)
    # Ties, zeros and exact halves. Which of two equals TopKData picks is left to the C++ library.
    if changes and case.type != "TopKData" and random.random() < 0.2:
        call.args = [_in_halves(node) if node in operands else node for node in call.args]
    return dataclasses.replace(case, source=ast.unparse(call).removeprefix("call(")[:-1].replace(", ", ","))


def _in_halves(operand):
    return ast.parse(f"{ast.unparse(operand)}.halves()", mode="eval").body


def _change_argument(case, call, rank, random):
    arguments = [argument for name, argument in spec_of(case.type).arguments.items() if name not in KEPT]
    if arguments:
        argument = random.choice(arguments)
        value = _other_value(argument, case.arguments.get(argument.name, argument.default), rank, random)
        call.keywords = [keyword for keyword in call.keywords if keyword.arg != argument.name]
        if value is not None:
            call.keywords.append(ast.keyword(argument.name, ast.Constant(value)))


def _other_value(argument, value, rank, random):
    if argument.allowed:
        return random.choice(argument.allowed)
    if argument.name == "eps":
        return random.choice([1e-3, 0.1, 2])
    if argument.name == "num_bits":  # one is the sign, and one says "zero"
        return random.randint(2, 8)
    if argument.name in AXES:
        return random.randint(-rank if argument.name == "axis" else 0, rank)
    if argument.name in ("axes", "batch_axis"):
        return tuple(random.sample(range(rank), random.choice([rank, min(rank, 1), random.randint(0, rank)])))
    if not argument.repeated:
        return _near(argument.element, value, random)
    if value is None:
        return tuple(random.randint(0, 3) for _ in range(random.randint(min(rank, 1), rank)))
    return tuple(_near(argument.element, item, random) if random.random() < 0.6 else item for item in value)


def _near(kind, value, random):
    if kind is bool:
        return not value
    if kind is int:
        return random.randint(-9, 9) if abs(value) > 99 else value + random.choice([-2, -1, -1, 1, 1, 2, 3])
    if kind is float:
        return random.choice([0, 1, 2, -1, *(round(random.uniform(0, high), 2) for high in (1, 1, 1, 3, -2))])
    return value


def _widest(operands):
    rank = max(len(node.args) for node in operands)
    return rank, [node for node in operands if len(node.args) == rank]


def _add_axis(operands, random):
    rank, nodes = _widest(operands)
    at, size = random.randint(0, rank), random.randint(1, 3)
    for node in nodes:
        node.args.insert(at, ast.Constant(size))


def _drop_axis(operands, random):
    rank, nodes = _widest(operands)
    at = random.randrange(rank or 1)
    for node in nodes:
        del node.args[at : at + 1]


def _change_size(operands, random):
    if sizes := random.choice(operands).args:
        sizes[random.randrange(len(sizes))] = ast.Constant(random.choice([1, 1, 2, 3]))


def _change_storage(operands, random):
    node = random.choice(operands)
    if node.func.id == "w" or "B" not in ast.unparse(node):
        node.func.id = "x" if node.func.id == "w" else "w"
