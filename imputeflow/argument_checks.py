"""Argument validation for the public API, so that an invalid call raises an `ImputeflowError`."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import wraps
from typing import NamedTuple, TypeVar, cast

from imputeflow.errors import CallError, format_suggestion

_CallableT = TypeVar("_CallableT", bound=Callable[..., object])


class ArgumentType(NamedTuple):
    """The types that a parameter accepts, and their description in error messages."""

    types: type | tuple[type, ...]
    description: str


PATH_ARGUMENT = ArgumentType((str, os.PathLike), "a path")


def validate_arguments(**argument_types: ArgumentType) -> Callable[[_CallableT], _CallableT]:
    """Return a decorator that raises `CallError` for an invalid call.

    A call is invalid if it does not match the signature, or if an argument has the wrong type. On
    a class, the decorator wraps `__init__`, the public methods and the class methods.

    Parameters
    ----------
    **argument_types : ArgumentType
        Accepted types by parameter name. A parameter's default value is always accepted.
    """

    def decorate(target: _CallableT) -> _CallableT:
        if isinstance(target, type):
            _wrap_methods(target, argument_types)
            return target
        return cast(_CallableT, _wrap_function(target, argument_types))

    return decorate


def _wrap_methods(cls: type, argument_types: Mapping[str, ArgumentType]) -> None:
    for name, member in list(vars(cls).items()):
        if isinstance(member, classmethod):
            setattr(cls, name, classmethod(_wrap_function(member.__func__, argument_types)))
        elif inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, _wrap_function(member, argument_types))


def _wrap_function(
    function: Callable[..., object], argument_types: Mapping[str, ArgumentType]
) -> Callable[..., object]:
    signature = inspect.signature(function)
    parameters = signature.parameters
    function_name = function.__qualname__.removesuffix(".__init__")
    parameter_names = [name for name in parameters if name not in ("self", "cls")]
    signature_hint = f"It takes {', '.join(parameter_names) or 'no arguments'}."
    accepts_any_keyword = any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )

    @wraps(function)
    def wrapper(*args: object, **kwargs: object) -> object:
        for keyword in kwargs:
            if keyword not in parameters and not accepts_any_keyword:
                hint = (
                    format_suggestion(keyword, parameter_names)
                    if parameter_names
                    else signature_hint
                )
                raise CallError(f"{function_name} has no argument {keyword!r}. {hint}")
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise CallError(f"{function_name}: {error}. {signature_hint}") from None
        for name in arguments.keys() & argument_types.keys():
            value = arguments[name]
            expected = argument_types[name]
            if value is not parameters[name].default and not isinstance(value, expected.types):
                raise CallError(
                    f"{function_name}: {name} should be {expected.description}, got {value!r:.60}."
                )
        return function(*args, **kwargs)

    return wrapper
