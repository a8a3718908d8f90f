"""Keeps private names out of what users see of a class."""

from functools import update_wrapper
from inspect import getmembers, isfunction
from types import FunctionType
from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Name the class as users import it, in pickles and in the errors of its methods.

    Python's error for a wrong argument names the class that defined the method, which may be a
    private base. So the class gets copies of the methods that it inherits from this package.
    """
    cls.__module__ = "fastsoftmax"
    for name, method in getmembers(cls, isfunction):
        is_ours = method.__module__.startswith("fastsoftmax.")
        if is_ours and name not in vars(cls) and (name == "__init__" or name[0] != "_"):
            code, scope = method.__code__, method.__globals__
            copy = FunctionType(code, scope, name, method.__defaults__, method.__closure__)
            copy.__kwdefaults__ = method.__kwdefaults__
            update_wrapper(copy, method).__qualname__ = f"{cls.__name__}.{name}"
            setattr(cls, name, copy)
    return cls
