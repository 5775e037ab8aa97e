"""Checking the arguments of public functions against their annotations.

The annotation is thus the one place that says what an argument may be.
"""

import inspect
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from numbers import Integral, Real
from reprlib import repr as brief
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from bayes_methcomp.exceptions import DataError, listing


@dataclass(frozen=True)
class Rule:
    """A condition on an annotated argument, and the words for it."""

    holds: Callable[[Any], bool]
    words: str


def between(least: int, most: int) -> Rule:
    """The rule for a count."""
    return Rule(lambda value: least <= value <= most, f"a whole number from {least:,} to {most:,}")


type Probability = Annotated[float, Rule(lambda value: 0 < value < 1, "between 0 and 1, such as 0.95")]
type Positive = Annotated[float, Rule(lambda value: 0 < value < float("inf"), "a positive number")]
type Finite = Annotated[float, Rule(lambda value: abs(value) < float("inf"), "a finite number")]
type Seed = Annotated[int, Rule(lambda value: 0 <= value < 2**63, "a whole number, zero or more")]
# One number or several. `arrays.as_numbers` converts them, and names the one at fault.
type Numbers = Any

_WORDS = {
    "NoneType": "None",
    "bool": "True or False",
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "Callable": "a function",
    "Hashable": "a name",
    "PathLike": "a path",
    "Study": "a Study, such as read_study({'a': x, 'b': y}, reference='a', new='b')",
    "Fit": "a Fit, from fit_eb or fit_bayes",
    "Tolerance": "your own limits, as Tolerance(absolute=..., percent=...)",
    "BlandAltman": "the result of bland_altman",
    "Repeatability": "the result of fit_repeatability",
    "Verdict": "the result of Fit.verdict",
    "Plan": "the result of plan",
}
_LISTS = (list, Sequence, Collection)


def checked[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function, or a class's constructor, convert its arguments or say what to pass."""
    if isinstance(function, type):
        function.__init__ = checked(function.__init__)  # type: ignore[misc]
        return function
    signature = inspect.signature(function)
    hints = cache(lambda: get_type_hints(function, include_extras=True))

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            bound = signature.bind(*arguments, **options)
        except TypeError as error:
            raise DataError(f"{_usage(function, hints())} ({error}).") from None
        for name, value in bound.arguments.items():
            if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(conformed(name, item, hints()[name]) for item in value)
            elif name in hints():
                bound.arguments[name] = conformed(name, value, hints()[name])
        return function(*bound.args, **bound.kwargs)

    return call  # type: ignore[return-value]


def conformed(name: str, value: Any, hint: Any) -> Any:
    """Return the value as the type in the hint, such as 1000 for 1e3, or raise a DataError."""
    try:
        return _converted(value, hint)
    except TypeError:
        shown = brief(value) if isinstance(value, str | Real | tuple | list | None) else _kind(value)
        raise DataError(f"{name} must be {_described(hint)}; got {shown}.") from None


def choices(hint: Any) -> list[str]:
    """The words that a hint allows."""
    if isinstance(hint, TypeAliasType):
        return choices(hint.__value__)
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return list(dict.fromkeys(word for part in get_args(hint) for word in choices(part)))


def _kind(value: object) -> str:
    return f"an object of type {type(value).__name__}"


def _usage(function: Callable[..., Any], hints: Mapping[str, Any]) -> str:
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name in hints]
    by_name = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    takes = [
        f"{each.name}: {_described(hints[each.name])}" for each in parameters if each.name not in by_name
    ]
    takes += [f"by name, {', '.join(f'{name}=' for name in by_name)}"] * bool(by_name)
    return f"{function.__qualname__.removesuffix('.__init__')} takes {'; '.join(takes) or 'no arguments'}"


def _converted(value: Any, hint: Any) -> Any:
    """Raises TypeError if the value does not fit."""
    if isinstance(hint, TypeAliasType):
        return _converted(value, hint.__value__)
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        for choice in parts:
            try:
                return _converted(value, choice)
            except TypeError:
                continue
    elif kind is Annotated:
        if parts[1].holds(value := _converted(value, parts[0])):
            return value
    elif kind is Literal:
        if isinstance(value, str) and value in parts:
            return str(value)
    elif kind in (bool, int, float):
        return _number(value, kind)
    elif kind is Mapping:
        if isinstance(value, Mapping):
            return {key: _converted(item, parts[1]) for key, item in value.items()}
    elif kind is tuple:
        if _is_several(value) and len(value) == len(parts):
            return tuple(map(_converted, value, parts))
    elif kind in _LISTS:
        return [_converted(item, parts[0]) for item in (value if _is_several(value) else [value])]
    elif kind is Any or isinstance(value, kind):
        return value
    raise TypeError


def _is_several(value: Any) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str | Mapping) and getattr(value, "ndim", 1) > 0
    )


def _number(value: Any, kind: type) -> Any:
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if kind is bool:
        if isinstance(value, Integral) and value in (0, 1):
            return bool(value)
    elif isinstance(value, Real) and not isinstance(value, bool):
        if kind is float:
            return value
        if isinstance(value, Integral) or float(value).is_integer():
            return operator.index(value) if isinstance(value, Integral) else int(float(value))
    raise TypeError


def _described(hint: Any) -> str:
    if isinstance(hint, TypeAliasType):
        return "numbers" if hint is Numbers else _described(hint.__value__)
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return ", or ".join(dict.fromkeys(_described(part) for part in parts if part is not NoneType))
    if kind is Annotated:
        return parts[1].words
    if kind is Literal:
        return f"one of {listing(parts)}"
    if kind is Mapping:
        return "a dict" if parts[1] is Any else f"a dict, each value {_described(parts[1])}"
    if kind is tuple or kind in _LISTS:
        size = f"{len(parts)} values" if kind is tuple else "a list"
        return f"{size}, each {_described(parts[0])}"
    return _WORDS.get(kind.__name__, "anything" if kind is Any else f"of type {kind.__name__}")
