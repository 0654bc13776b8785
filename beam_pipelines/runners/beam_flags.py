"""Checks the flags that are passed on to Beam."""

import argparse
import difflib
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from beam_pipelines.runners import failures
from shardsmith import flags
from shardsmith.errors import UsageError


def with_underscores(word: str) -> str:
    name, equals, value = word.partition("=")
    return "--" + name[2:].replace("-", "_") + equals + value if name.startswith("--") else word


def take_positionals(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Gives the words that are neither one of Beam's flags nor its value, and then the others."""
    positionals, others = [], []
    for before, word in itertools.pairwise(["", *words]):
        if word.startswith("-") or (before.startswith("--") and "=" not in before and _takes(before, word)):
            others.append(word)
        else:
            positionals.append(word)
    return positionals, others


def _takes(name: str, word: str) -> bool:
    return word.lower() in flags.BOOLEANS or not _is_switch(with_underscores(name))


def _is_switch(name: str) -> bool:
    """Says whether a flag of Beam's takes no value.

    --dry_run counts as such, since Beam would take any value of it, "false" included, for a yes.
    """
    action = _declared().get(_spellings().get(name, ""), {}).get("action")
    return name == "--dry_run" or action in ("store_true", "store_false")


def _declared() -> dict[str, dict[str, Any]]:
    """Gives what Beam declares of each flag. Importing a runner may add more."""
    failures.check_not_shadowed()
    from transforms import beam_internals

    return beam_internals.declared_flags()


def _spellings() -> dict[str, str]:
    return {with_underscores(name): name for name in _declared()} | {"--no_wait": "--no_wait_until_finish"}


def check_beam_args(words: Sequence[str], own_names: Collection[str] = ()) -> list[str]:
    """Gives the arguments as Beam takes them. Beam itself passes over a flag that it does not know."""
    if not words:
        return []
    declared, spellings = _declared(), _spellings()
    checked, waiting = [], list(reversed(words))
    while waiting:
        word = waiting.pop()
        name, equals, value = with_underscores(word).partition("=")
        if not name.startswith("-"):
            raise UsageError(f"Unexpected argument {word!r}. If it comes from a glob, put the glob in quotes.")
        if name not in spellings:
            candidates = ([f"--{own}" for own in own_names], spellings)
            close = [match for names in candidates for match in difflib.get_close_matches(name, names, 1, 0.7)]
            close.sort(key=lambda match: -difflib.SequenceMatcher(None, name, match).ratio())
            raise UsageError(f"There is no flag {name}. " + (f"Did you mean {close[0]}?" if close else "See --help."))
        spelling = spellings[name]
        if _is_switch(name):
            if not equals:
                value = waiting.pop() if waiting and waiting[-1].lower() in flags.BOOLEANS else "true"
            if _switch_value(name, value):
                checked.append("--dry_run=true" if name == "--dry_run" else spelling)
            elif name == "--use_public_ips":  # it is on unless turned off
                checked.append("--no_use_public_ips")
        elif equals or (waiting and not waiting[-1].startswith("--")):
            value = value if equals else waiting.pop()
            _check_value(name, value, declared[spelling])
            checked.append(f"{spelling}={value}")
        elif declared[spelling].get("nargs") in ("?", "*", 0) or declared[spelling].get("action") == "store_const":
            checked.append(spelling)
        else:
            raise UsageError(f"{name} needs a value.")
    return checked


def _check_value(name: str, text: str, declared: Mapping[str, Any]) -> None:
    """Raises for a bad value, for which Beam would print all of its usage and exit the process."""
    try:
        value = (declared.get("type") or str)(text)
    except (TypeError, ValueError, argparse.ArgumentTypeError) as error:
        raise UsageError(
            f"{name} {text!r}: {'expected a whole number' if declared['type'] is int else error}."
        ) from None
    if (choices := declared.get("choices")) and value not in choices:
        raise UsageError(f"{name} {text!r}: expected one of {', '.join(map(str, choices))}.")


def _switch_value(name: str, value: str) -> bool:
    try:
        return flags.boolean(value)
    except ValueError as error:
        raise UsageError(f"{name} {value!r}: {error}.") from None
