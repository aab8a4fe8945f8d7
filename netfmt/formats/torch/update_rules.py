"""Each solver as a torch.optim optimizer: PyTorch's own where its rule is the same, and else a small exact class."""

import dataclasses
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from netfmt.formats.torch.syntax import literal

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class UpdateRule:
    """One update rule.

    Attributes:
        name: that of the class.
        base: the class of torch.optim that takes the same keywords.
        summary: the docstring of the class.
        keywords: gives the constructor's keywords from nnabla's hyper-parameters, with "decay_rate" for weight decay.
        state: PyTorch's name for each of nnabla's state tensors.
        update: the statements that change `p`, from `grad`, `group` and `state`.
        is_base_exact: whether `base` itself follows this rule.
        decays_gradient: whether weight decay is added to `grad` before the update.
        clips_after_decay: whether MXNet's `clip_gradient` takes in that weight decay.
    """

    name: str
    base: str
    summary: str
    keywords: Callable[[Settings], dict[str, Any]]
    state: Mapping[str, str]
    update: str
    is_base_exact: bool = False
    decays_gradient: bool = True
    clips_after_decay: bool = False

    def class_source(self, name: str, clips: Mapping[str, float]) -> str:
        """`clips` has MXNet's bounds on gradients and weights."""
        gradient, update = ["grad = p.grad"], textwrap.dedent(self.update).strip().splitlines()
        if self.decays_gradient:
            gradient = ['grad = p.grad.add(p, alpha=group["weight_decay"])']
        if bound := clips.get("clip_gradient"):
            clamp = f".clamp({literal(-bound)}, {literal(bound)})"
            gradient = [gradient[0] + clamp] if self.clips_after_decay else [f"grad = p.grad{clamp}"]
            if self.decays_gradient and not self.clips_after_decay:
                gradient.append('grad = grad.add(p, alpha=group["weight_decay"])')
        if bound := clips.get("clip_weights"):
            update.append(f"p.clamp_({literal(-bound)}, {literal(bound)})")
        parts = "".join(f", {literal(part)}" for part in self.state.values())
        return _CLASS.format(
            name=name,
            base=self.base,
            summary=self.summary,
            parts=parts,
            state="state" if parts else "_",
            body=textwrap.indent("\n".join(gradient + update), " " * 12),
        )


_CLASS = '''\
class {name}(torch.optim.{base}):
    """{summary}"""

    @torch.no_grad()
    def step(self, closure=None):
        with torch.enable_grad():
            loss = closure() if closure else None
        for p, group, {state} in due(self{parts}):
{body}
        return loss'''


def _keywords(**names: str) -> Callable[[Settings], dict[str, Any]]:
    """For a rule whose keywords are nnabla's hyper-parameters under other names."""
    return lambda given: {keyword: given[name] for keyword, name in {**names, "weight_decay": "decay_rate"}.items()}


def _adam_keywords(*others: str, rate: str = "alpha") -> Callable[[Settings], dict[str, Any]]:
    def keywords(given: Settings) -> dict[str, Any]:
        first = {"lr": given[rate], "betas": (given["beta1"], given["beta2"])}
        return first | {name: given[name] for name in others} | {"weight_decay": given["decay_rate"]}

    return keywords


def _per_rate(keywords: Callable[[Settings], dict[str, Any]], *names: str) -> Callable[[Settings], dict[str, Any]]:
    """nnabla scales these by the rate over its first value. PyTorch scales by the rate itself."""

    def scaled(given: Settings) -> dict[str, Any]:
        found = keywords(given)
        return found | {name: float(f"{found[name] / (found['lr'] or 1):.9g}") for name in names}

    return scaled


_VELOCITY = """
    velocity = state["momentum_buffer"]
    velocity.mul_(group["momentum"]).add_(grad, alpha=group["lr"])
"""
_NESTEROV = """
    velocity = state["momentum_buffer"]
    velocity.mul_(group["momentum"]).sub_(grad, alpha=group["lr"])
    change = group["momentum"] * velocity - group["lr"] * grad
    p.add_(change)
"""
_MOMENTS = """
    (beta1, beta2), t = group["betas"], float(state["step"])
    mean = state["exp_avg"].lerp_(grad, 1 - beta1)
    square = state["exp_avg_sq"].lerp_(grad * grad, 1 - beta2)
"""
_CORRECTED_RATE = """\
    rate = group["lr"] * (1 - beta2**t) ** 0.5 / (1 - beta1**t)
"""
_LARGEST_SQUARE = """\
    square = state["max_exp_avg_sq"].clamp_(min=square)
    correction = (1 - beta2**t) ** 0.5 / (1 - beta1**t)
    rate = group["lr"] * (correction if group["bias_correction"] else 1)
"""
_ADAM_STEP = """\
    p.addcdiv_(mean, square.sqrt() + group["eps"], value=-rate)
"""
_DECOUPLED_DECAY = """\
    p.mul_(1 - group["lr"] * group["weight_decay"])
"""
_BOUNDED_STEP = """\
    final, gamma = group["final_lr"] * group["lr"], group["gamma"]
    bounds = final * (1 - 1 / (gamma * t + 1)), final * (1 + {})
    p.sub_((rate / (square.sqrt() + group["eps"])).clamp(*bounds) * mean)
"""
_ADAMAX = """
    (beta1, beta2), t = group["betas"], float(state["step"])
    mean = state["exp_avg"].lerp_(grad, 1 - beta1)
    peak = state["exp_inf"].mul_(beta2).clamp_(min=grad.abs())
    p.addcdiv_(mean, peak + group["eps"], value=-group["lr"] / (1 - beta1**t))
"""
_ADADELTA = """
    rho, eps = group["rho"], group["eps"]
    square = state["square_avg"].lerp_(grad * grad, 1 - rho)
    delta = ((state["acc_delta"] + eps) / (square + eps)).sqrt() * grad
    state["acc_delta"].lerp_(delta * delta, 1 - rho)
    p.sub_(delta + group["weight_decay"] * p, alpha=group["lr"])
"""
_GRAVES = """
    square = state["square_avg"].lerp_(grad * grad, 1 - group["alpha"])
    mean = state["grad_avg"].lerp_(grad, 1 - group["alpha"])
    deviation = (square - mean * mean + group["eps"]).sqrt()
    velocity = state["momentum_buffer"].mul_(group["momentum"])
    p.add_(velocity.addcdiv_(grad, deviation, value=-group["lr"]))
"""
_LARS = """
    norm, decay, rate = float(p.norm()), group["weight_decay"], group["lr"]
    if norm >= group["eps"]:
        size = float(grad.norm()) + decay * norm
        size += group["eps"] if size < group["eps"] else 0
        rate *= group["coefficient"] * norm / size
    velocity = state["momentum_buffer"].mul_(group["momentum"])
    p.sub_(velocity.add_(grad + decay * p, alpha=rate))
"""
_LAMB = """\
    if group["bias_correction"]:
        mean, square = mean / (1 - beta1**t), square / (1 - beta2**t)
    change = mean / (square.sqrt() + group["eps"]) + group["weight_decay"] * p
    norm = p.norm().clamp(group["gamma_l"], group["gamma_u"])
    size = change.norm()
    p.sub_(group["lr"] * (norm / size if size > group["eps"] else 1) * change)
"""
_LION = """
    beta1, beta2 = group["betas"]
    direction = grad.lerp(state["exp_avg"], beta1).sign()
    state["exp_avg"].lerp_(grad, 1 - beta2)
    p.sub_(direction + group["weight_decay"] * p, alpha=group["lr"])
"""
_ADABELIEF = """
    (beta1, beta2), t = group["betas"], float(state["step"])
    rate, decay = group["lr"], group["weight_decay"]
    if group["weight_decouple"]:
        p.mul_(1 - decay * (1 if group["fixed_decay"] else rate))
    else:
        grad = grad + decay * p
    mean = state["exp_avg"].lerp_(grad, 1 - beta1)
    spread = state["exp_avg_var"].lerp_((grad - mean) ** 2, 1 - beta2)
    if group["amsgrad"]:
        spread = state["max_exp_avg_var"].clamp_(min=spread)
    spread += group["eps"]
    if group["rectify"]:
        limit = 2 / (1 - beta2) - 1
        rho = limit - 2 * t * beta2**t / (1 - beta2**t)
        if rho <= 4:
            p.sub_(mean, alpha=rate)
            continue
        rate *= ((rho - 4) * (rho - 2) / rho) ** 0.5
        rate /= ((limit - 4) * (limit - 2) / limit) ** 0.5
    deviation = (spread / (1 - beta2**t)).sqrt() + group["eps"]
    p.addcdiv_(mean, deviation, value=-rate / (1 - beta1**t))
"""

_WITH_MOMENTUM = _keywords(lr="lr", momentum="momentum")
_BUFFER = {"m": "momentum_buffer"}
_ADAM_STATE = {"mean": "exp_avg", "var": "exp_avg_sq"}
_AMS_STATE = {"m": "exp_avg", "v": "exp_avg_sq", "v_hat": "max_exp_avg_sq"}
_KEEPS_RATE = "The velocity holds past learning rates, where PyTorch's takes only today's."
_EARLY_EPS = "It adds eps before the bias correction, where PyTorch's adds it after."

_ALL = [
    UpdateRule("Sgd", "SGD", "Gradient descent.", _keywords(lr="lr"), {}, 'p.sub_(grad, alpha=group["lr"])', True),
    UpdateRule("Momentum", "SGD", _KEEPS_RATE, _WITH_MOMENTUM, _BUFFER, _VELOCITY + "    p.sub_(velocity)"),
    UpdateRule(
        "Nesterov",
        "SGD",
        _KEEPS_RATE,
        lambda given: _WITH_MOMENTUM(given) | {"nesterov": given["momentum"] > 0},
        _BUFFER,
        _NESTEROV,
    ),
    UpdateRule(
        "SgdW",
        "SGD",
        "Momentum with decoupled weight decay.",
        _per_rate(_WITH_MOMENTUM, "weight_decay"),
        _BUFFER,
        _VELOCITY + _DECOUPLED_DECAY + "    p.sub_(velocity)",
        decays_gradient=False,
    ),
    UpdateRule(
        "Adam",
        "Adam",
        _EARLY_EPS,
        _adam_keywords("eps"),
        _ADAM_STATE,
        _MOMENTS + _CORRECTED_RATE + _ADAM_STEP,
        clips_after_decay=True,
    ),
    UpdateRule(
        "AdamW",
        "AdamW",
        _EARLY_EPS,
        _per_rate(_adam_keywords("eps"), "weight_decay"),
        _ADAM_STATE,
        _MOMENTS + _CORRECTED_RATE + _DECOUPLED_DECAY + _ADAM_STEP,
        decays_gradient=False,
    ),
    UpdateRule(
        "Adamax",
        "Adamax",
        "It adds eps after the maximum, where PyTorch's adds it inside.",
        _adam_keywords("eps"),
        {"m": "exp_avg", "u": "exp_inf"},
        _ADAMAX,
        clips_after_decay=True,
    ),
    UpdateRule("RMSprop", "RMSprop", "", _keywords(lr="lr", alpha="decay", eps="eps"), {"v": "square_avg"}, "", True),
    UpdateRule("Adagrad", "Adagrad", "", _keywords(lr="lr", eps="eps"), {"v": "sum"}, "", True),
    UpdateRule(
        "Adadelta",
        "Adadelta",
        "",
        _keywords(lr="lr", rho="decay", eps="eps"),
        {"e_sqr_grad": "square_avg", "e_sqr_delta": "acc_delta"},
        "",
        True,
    ),
    UpdateRule(
        "RMSpropGraves",
        "RMSprop",
        "Centred, with eps inside the root and the learning rate inside the velocity.",
        _keywords(lr="lr", alpha="decay", eps="eps", momentum="momentum"),
        {"n": "square_avg", "g": "grad_avg", "d": "momentum_buffer"},
        _GRAVES,
        clips_after_decay=True,
    ),
    UpdateRule(
        "AMSGRAD",
        "Optimizer",
        "Adam with the largest second moment so far.",
        _adam_keywords("eps", "bias_correction"),
        _AMS_STATE,
        _MOMENTS + _LARGEST_SQUARE + _ADAM_STEP,
    ),
    UpdateRule(
        "AdaBound",
        "Optimizer",
        "Adam with rates that close in on `final_lr` times `lr`.",
        _per_rate(_adam_keywords("eps", "final_lr", "gamma"), "final_lr"),
        _ADAM_STATE,
        _MOMENTS + _CORRECTED_RATE + _BOUNDED_STEP.format("1 / (gamma * t)"),
    ),
    UpdateRule(
        "AMSBound",
        "Optimizer",
        "AMSGRAD with bounded rates. As in nnabla, the upper bound grows.",
        _per_rate(_adam_keywords("eps", "final_lr", "gamma", "bias_correction"), "final_lr"),
        _AMS_STATE,
        _MOMENTS + _LARGEST_SQUARE + _BOUNDED_STEP.format("t / gamma"),
    ),
    UpdateRule(
        "AdaBelief",
        "Optimizer",
        "Adam with the variance of the gradient about its mean.",
        _adam_keywords("eps", "amsgrad", "weight_decouple", "fixed_decay", "rectify"),
        {"mean": "exp_avg", "var": "exp_avg_var", "s_max": "max_exp_avg_var"},
        _ADABELIEF,
        decays_gradient=False,
    ),
    UpdateRule(
        "Lars",
        "Optimizer",
        "Momentum with a rate scaled for each tensor.",
        _keywords(lr="lr", momentum="momentum", coefficient="coefficient", eps="eps"),
        {"v": "momentum_buffer"},
        _LARS,
        decays_gradient=False,
    ),
    UpdateRule(
        "Lamb",
        "Optimizer",
        "Adam with a rate scaled for each tensor.",
        _adam_keywords("eps", "gamma_l", "gamma_u", "bias_correction", rate="eta"),
        _ADAM_STATE,
        _MOMENTS + _LAMB,
        decays_gradient=False,
    ),
    UpdateRule(
        "Lion",
        "Optimizer",
        "Steps along the sign of the momentum.",
        _adam_keywords(rate="lr"),
        {"m": "exp_avg"},
        _LION,
        decays_gradient=False,
    ),
]
NNABLA_RULES = {rule.name: rule for rule in _ALL}


def _in_mxnet(name: str, summary: str, update: str, **changes: Any) -> tuple[str, UpdateRule]:
    return name, dataclasses.replace(NNABLA_RULES[name], summary=summary, update=update, is_base_exact=False, **changes)


_RMSPROP_IN_MXNET = """
    square = state["square_avg"].lerp_(grad * grad, 1 - group["alpha"])
    p.addcdiv_(grad, (square + group["eps"]).sqrt(), value=-group["lr"])
"""
_ADAGRAD_IN_MXNET = """
    root = (state["sum"].addcmul_(grad, grad) + group["eps"]).sqrt()
    p.sub_(grad / root + group["weight_decay"] * p, alpha=group["lr"])
"""
_LATE_DECAY = """\
    # MXNet's velocity takes its weight decay from the updated weights.
    velocity.sub_(change, alpha=group["lr"] * group["weight_decay"])
"""
# An optimizer that came from MXNet is stored as its nearest solver, but follows MXNet's rule.
MXNET_RULES = NNABLA_RULES | dict(
    [
        _in_mxnet("Nesterov", _KEEPS_RATE, _NESTEROV + _LATE_DECAY),
        _in_mxnet("RMSprop", "As in MXNet, eps is inside the root.", _RMSPROP_IN_MXNET, clips_after_decay=True),
        _in_mxnet(
            "Adagrad",
            "As in MXNet, eps is inside the root, and weight decay outside.",
            _ADAGRAD_IN_MXNET,
            decays_gradient=False,
        ),
        _in_mxnet(
            "Adadelta",
            "As in MXNet, weight decay is taken from the weights directly.",
            _ADADELTA,
            decays_gradient=False,
        ),
    ]
)
