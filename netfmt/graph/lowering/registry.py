"""The table of decompositions, and what they share about training.

Beside its function's arguments, a rule may take `training`, which asks for the source's gradients as well as its
values. No chain of rules may lead back to its start.
"""

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.graph.rules import RuleBook
from netfmt.graph.variable import Variable

Sizes = tuple[int, ...]

DECOMPOSITIONS = decomposes = RuleBook(ignores="inplace")


def refuse_training(training: bool, because: str) -> None:
    if training:
        raise UnsupportedError(f"it cannot be trained outside nnabla, because {because}")


def with_gradient_of(stand_in: Variable, value: Variable) -> Variable:
    """`value` on the way forward, and `stand_in` on the way back."""
    return F.unlink(value) + (stand_in - F.unlink(stand_in))
