"""Which MXNet optimizer is which nnabla solver, and where their rules differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from netfmt.errors import UnsupportedError


@dataclass(frozen=True)
class UpdateRule:
    """One update rule in both frameworks.

    Attributes:
        optimizer: the name of MXNet's class.
        settings: each of nnabla's hyper-parameters but the rate, to the attribute of MXNet's optimizer.
        tensors: nnabla's names for the state, in MXNet's order. Their values are MXNet's times `sign`.
        marks: the attributes that pick this rule, where the optimizer has two.
        difference: how the rules differ, and `decay_difference` how they do if there is weight decay.
    """

    solver: str
    optimizer: str
    settings: Mapping[str, str]
    tensors: tuple[str, ...]
    sign: int = 1
    marks: Mapping[str, Any] = field(default_factory=dict)
    difference: str = ""
    decay_difference: str = ""


_MOMENTUM = {"momentum": "momentum"}
_BETAS = {"beta1": "beta1", "beta2": "beta2"}
_ROOT = "MXNet divides by sqrt(v + eps) and nnabla by sqrt(v) + eps"
_DIRECT_DECAY = "MXNet subtracts weight decay from the weights, where nnabla adds it to the gradient"

_RULES = [
    UpdateRule("Sgd", "SGD", {}, (), marks={"momentum": 0}),
    UpdateRule("Sgd", "NAG", {}, (), marks={"momentum": 0}),
    UpdateRule("Momentum", "SGD", _MOMENTUM, ("m",), sign=-1),
    UpdateRule(
        "Nesterov",
        "NAG",
        _MOMENTUM,
        ("m",),
        decay_difference="MXNet's momentum takes weight decay from the updated weights, and nnabla's from the old ones",
    ),
    UpdateRule("Adam", "Adam", {**_BETAS, "eps": "epsilon"}, ("mean", "var")),
    UpdateRule("Adamax", "Adamax", _BETAS, ("m", "u"), difference="MXNet divides by u and nnabla by u + eps"),
    UpdateRule(
        "Adagrad",
        "AdaGrad",
        {"eps": "float_stable_eps"},
        ("v",),
        difference=_ROOT,
        decay_difference=_DIRECT_DECAY,
    ),
    UpdateRule(
        "Adadelta",
        "AdaDelta",
        {"decay": "rho", "eps": "epsilon"},
        ("e_sqr_grad", "e_sqr_delta"),
        decay_difference=_DIRECT_DECAY,
    ),
    UpdateRule(
        "RMSprop",
        "RMSProp",
        {"decay": "gamma1", "eps": "epsilon"},
        ("v",),
        marks={"centered": False},
        difference=_ROOT,
    ),
    UpdateRule(
        "RMSpropGraves",
        "RMSProp",
        {"decay": "gamma1", "momentum": "gamma2", "eps": "epsilon"},
        ("n", "g", "d"),
        marks={"centered": True},
    ),
]


def rule_of_solver(solver_type: str) -> UpdateRule:
    for rule in _RULES:
        if rule.solver == solver_type.replace("SGD", "Sgd"):
            return rule
    known = ", ".join(dict.fromkeys(rule.solver for rule in _RULES))
    raise UnsupportedError(
        f'MXNet has no optimizer like the solver "{solver_type}", only like {known}. '
        "To train with fresh state, give Learner an MXNet optimizer"
    )


def stock_class(instance: Any) -> str:
    """The name of an object's class if that is one of MXNet's own, and else empty. It may be live, or from a file."""
    kind = type(instance)
    return str(vars(kind).get("stands_for", kind.__name__ if kind.__module__.startswith("mxnet.") else ""))


def rule_of_optimizer(optimizer: Any) -> UpdateRule:
    """A subclass may follow any rule, so it has none."""
    kind = stock_class(optimizer)
    for rule in _RULES:
        if kind == rule.optimizer and all(getattr(optimizer, name) == mark for name, mark in rule.marks.items()):
            return rule
    raise UnsupportedError(
        f"nnabla has no solver like the optimizer {type(optimizer).__name__}, only like SGD, NAG, Adam, Adamax, "
        "AdaGrad, AdaDelta and RMSProp. Leave the trainer out, and keep its state with its own save_states"
    )
