"""List what netfmt promises to keep: `python tests/project/public_api_listing.py [--gluon]`.

tests/project/public_api.txt pins these lines. None is ever removed: a function may only gain optional last arguments.
"""

import argparse
import dataclasses
import importlib
import inspect
import sys
import typing
from collections.abc import Iterator

from netfmt.cli import COMMANDS

SUBMODULES = ("builders", "checkpoint", "functions", "initializer", "report", "solvers")
MODULES = ["netfmt", *(f"netfmt.{name}" for name in SUBMODULES)]


def signature(function: object) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    lambdas_hidden = [p.replace(default=...) if inspect.isfunction(p.default) else p for p in bare]
    return str(inspect.Signature(lambdas_hidden))


def lines_of_class(path: str, cls: type) -> Iterator[str]:
    if issubclass(cls, Exception):
        yield f"{path}({cls.__base__.__name__})"
        return
    yield path + signature(cls)
    ours = [base for base in cls.__mro__ if base.__module__.startswith("netfmt.")]
    for name in sorted({name for base in ours for name in vars(base) if not name.startswith("_")}):
        member = getattr(cls, name)
        if inspect.isroutine(member):
            yield f"{path}.{name}{signature(member)}"
        elif inspect.isdatadescriptor(member):
            yield f"{path}.{name}"


def lines_of_result(path: str, annotation: object) -> Iterator[str]:
    """The fields of a returned dataclass, at any depth. They are the keys of --json too."""
    if dataclasses.is_dataclass(annotation):
        for field in dataclasses.fields(annotation):
            yield f"{path} {field.name}"
            yield from lines_of_result(f"{path} {field.name}", field.type)
    for argument in typing.get_args(annotation):
        yield from lines_of_result(path, argument)


def lines_of_module(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    for public in module.__all__:
        path, member = f"{name}.{public}", getattr(module, public)
        if inspect.isclass(member):
            yield from lines_of_class(path, member)
        else:
            yield path + (signature(member) if callable(member) else "")
            if inspect.isfunction(member):
                yield from lines_of_result(f"{path} ->", member.__annotations__.get("return"))


def lines_of_command(name: str) -> Iterator[str]:
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"netfmt.cli.{name}").configure(parser)
    for action in parser._actions:
        yield from (f"netfmt {name} {flag}" for flag in action.option_strings or [action.metavar or action.dest])


def main() -> None:
    if "--gluon" in sys.argv:
        print(*lines_of_module("netfmt.gluon"), sep="\n")
        return
    for name in MODULES:
        print(*lines_of_module(name), sep="\n")
    for name in COMMANDS:
        print(*lines_of_command(name), sep="\n")


if __name__ == "__main__":
    main()
