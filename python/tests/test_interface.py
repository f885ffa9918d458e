"""The package's public names and their parameters: those once listed stay."""

import enum
import inspect
import os
from pathlib import Path

import rtvm
import rtvm.backend
import rtvm.capi.onnxruntime_pybind11_state
import rtvm.errors

LISTING = Path(__file__).with_name("interface.txt")
OTHER_MODULES = [rtvm.backend, rtvm.capi.onnxruntime_pybind11_state, rtvm.errors]


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("rtvm")


def parameters(name, function):
    for position, each in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name} takes any {each.kind.description}"
            continue
        yield f"{name} takes {each.name}" + ("" if each.kind == each.KEYWORD_ONLY else f" at {position}")
        if each.default is not each.empty:
            yield f"{name} does without {each.name}"


def promises(name, thing):
    """A line for each thing that a program may rely on."""
    yield name
    if inspect.isroutine(thing) and is_ours(thing):
        yield from parameters(name, thing)
    elif isinstance(thing, enum.EnumMeta):
        yield from (f"{name}.{member} is {value.value}" for member, value in thing.__members__.items())
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield from (f"{name} derives from {base.__name__}" for base in thing.__mro__[1:-3])
    elif inspect.isclass(thing):
        if inspect.isfunction(thing.__init__):
            yield from parameters(name, thing.__init__)
        own = {
            member
            for base in thing.__mro__
            if is_ours(base)
            for member in [*vars(base), *inspect.get_annotations(base)]
        }
        if thing in (rtvm.SessionOptions, rtvm.RunOptions):
            own |= set(getattr(thing(), "__dict__", ()))
        for member in (member for member in own if not member.startswith("_")):
            yield from promises(f"{name}.{member}", getattr(thing, member, None))


def test_the_listed_names_stay_and_new_ones_are_listed():
    names = {f"rtvm.{name}": getattr(rtvm, name) for name in rtvm.__all__}
    for module in OTHER_MODULES:
        public = {name: thing for name, thing in vars(module).items() if not name.startswith("_") and is_ours(thing)}
        # A module's imports are not its interface, unless it is there to export them.
        exported = getattr(module, "__all__", [name for name in public if public[name].__module__ == module.__name__])
        names |= {f"{module.__name__}.{name}": getattr(module, name) for name in exported}
    present = {line for name, thing in names.items() for line in promises(name, thing)}
    listed = set(LISTING.read_text().splitlines())
    assert not listed - present, "programs may rely on these, and they are gone"
    if "UPDATE_INTERFACE" in os.environ:
        LISTING.write_text("".join(f"{line}\n" for line in sorted(present)))
    else:
        assert not present - listed, f"run with UPDATE_INTERFACE=1 to add these to {LISTING.name}"
