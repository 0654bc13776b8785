"""Checking the flags that are passed on to Beam."""

import argparse
import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from shardsmith import flags
from shardsmith.errors import UsageError


def with_underscores(word: str) -> str:
    name, equals, value = word.partition("=")
    return "--" + name[2:].replace("-", "_") + equals + value if name.startswith("--") else word


def check_beam_args(words: Sequence[str], own_names: Collection[str] = ()) -> list[str]:
    """The arguments as Beam takes them. Beam itself passes over a flag that it does not know."""
    if not words:
        return []
    from apache_beam.options.pipeline_options import PipelineOptions

    declared: dict[str, dict[str, Any]] = {}

    class Recorder:
        def add_argument(self, *names: str, **options: Any) -> None:
            declared.update(dict.fromkeys(names, options))

        add_value_provider_argument = add_argument

    for options_type in PipelineOptions.__subclasses__():
        options_type._add_argparse_args(Recorder())  # the documented hook, despite its name
    spellings = {with_underscores(name): name for name in declared} | {"--no_wait": "--no_wait_until_finish"}

    checked, waiting = [], list(reversed(words))
    while waiting:
        word = waiting.pop()
        name, equals, value = with_underscores(word).partition("=")
        if not name.startswith("--"):
            raise UsageError(f"Unexpected argument {word!r}. If it comes from a glob, put the glob in quotes.")
        if name not in spellings:
            candidates = ([f"--{own}" for own in own_names], spellings)
            close = [match for names in candidates for match in difflib.get_close_matches(name, names, 1, 0.7)]
            close.sort(key=lambda match: -difflib.SequenceMatcher(None, name, match).ratio())
            raise UsageError(f"There is no flag {name}. " + (f"Did you mean {close[0]}?" if close else "See --help."))
        spelling = spellings[name]
        # Beam would take any value of --dry_run, "false" included, for a yes.
        if name == "--dry_run" or declared[spelling].get("action") in ("store_true", "store_false"):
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
    """Left to Beam, a bad value prints all of its usage and exits the process."""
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
