"""Makes a digest of a user's own code, so that records do not outlive the code that made them."""

import functools
import hashlib
import pickle
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from shardsmith.common.hashing import digest

_OUR_PACKAGES = ("beam_pipelines", "shardsmith", "transforms")
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] in _OUR_PACKAGES


def is_users(module_name: str | None) -> bool:
    """Says whether a module is a script, a notebook or a file of the user's, and no installed library."""
    if not module_name or is_ours(module_name) or module_name.partition(".")[0] in sys.stdlib_module_names:
        return False
    return not (getattr(sys.modules.get(module_name), "__file__", None) or "").startswith(_LIBRARIES)


def code_digest(value: Any) -> str:
    """Gives a digest of a function or a class, and of the user's code and constants that it names.

    Comments and line numbers do not count. A library counts by its name alone, and a file that the code reads does
    not count at all.
    """
    return digest(*_traits(value, {}))


def _traits(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if value is None or isinstance(value, str | bytes | int | float):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value  # kept alive, or its id could be given to another
        members = _members(value)
        yield len(members)
        for member in members:
            yield from _traits(member, seen)


def _members(value: Any) -> list[Any]:
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, FunctionType | type) and not is_users(value.__module__):
        return [value.__module__, value.__qualname__]
    if isinstance(value, FunctionType):
        named = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_enclosed(value), *named]
    if isinstance(value, type):
        own = (item for name, item in vars(value).items() if isinstance(item, FunctionType) or name[:2] != "__")
        return [*value.__bases__, *own]
    if isinstance(value, ModuleType):
        path = is_users(value.__name__) and getattr(value, "__file__", None)
        return [Path(path).read_bytes() if path else value.__name__]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(code_digest, value))
    for wrapped in ("fget", "func", "__wrapped__"):  # properties, and what decorators make
        if isinstance(getattr(value, wrapped, None), FunctionType):
            return [getattr(value, wrapped)]
    if is_users(type(value).__module__):
        return [type(value), getattr(value, "__dict__", None)]
    with suppress(Exception):  # what cannot be pickled, such as a lock, raises any kind
        return [hashlib.sha256(pickle.dumps(value, 5)).digest()]
    return [type(value)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            yield cell.cell_contents
