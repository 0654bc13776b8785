"""From a command line to a job and Beam's own arguments."""

import argparse
import difflib
import inspect
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from shardsmith import flags
from shardsmith.errors import UsageError
from shardsmith.jobs.job import Job


class Parser(argparse.ArgumentParser):
    """Takes `--some-flag` for `--some_flag`, never guesses from a prefix, and raises instead of exiting."""

    def __init__(self, command: str = "", **options: Any) -> None:
        super().__init__(prog=f"shardsmith {command}".strip(), allow_abbrev=False, **options)
        self._switches: set[str] = set()

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = [_with_underscores(word) for word in args]
        for index, (word, following) in enumerate(itertools.pairwise(words)):
            if word in self._switches and following.lower() not in flags.BOOLEANS:
                words[index] += "=true"  # or it would take a positional argument for its value
        return super().parse_known_args(words, namespace)

    def add_switch(self, *names: str, help: str, **options: Any) -> None:
        """A boolean flag that also takes `=False`, which is how Airflow passes a templated one."""
        self._switches.update(names)
        self.add_argument(*names, nargs="?", const=True, type=flags.boolean, metavar="BOOL", help=help, **options)


def _with_underscores(word: str) -> str:
    name, equals, value = word.partition("=")
    return "--" + name[2:].replace("-", "_") + equals + value if name.startswith("--") else word


def parse(job_type: type[Job], words: Sequence[str]) -> tuple[Job, list[str]]:
    declared = flags.flags_of(job_type)
    parser = Parser(
        job_type.name,
        usage="%(prog)s --input PATH --output PATH [flags] [Beam's flags]",
        description=inspect.getdoc(job_type),
        epilog="Beam's flags, such as --runner and --direct_num_workers, are passed on. --no_wait returns "
        "as soon as a remote runner has the job.",
        argument_default=argparse.SUPPRESS,
    )
    for name, (flag, default) in declared.items():
        shown = default not in (None, "", flags.REQUIRED) and default is not False
        text = (flag.help + (f" (default: {default})" if shown else "")).replace("%", "%%")
        if flag.parse is flags.boolean:
            parser.add_switch(f"--{name}", *flag.aliases, dest=name, help=text)
        else:
            metavar = flag.metavar or getattr(flag.parse, "metavar", "PATH" if flag.parse is flags.path else None)
            parser.add_argument(f"--{name}", *flag.aliases, dest=name, metavar=metavar, help=text)
    known, others = parser.parse_known_args(words)
    beam_args = check_beam_args(others, declared)
    missing = {name: None for name, (_, default) in declared.items() if default is flags.REQUIRED}
    return job_type(**missing | vars(known)), beam_args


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
    spellings = {_with_underscores(name): name for name in declared} | {"--no_wait": "--no_wait_until_finish"}

    checked, waiting = [], list(reversed(words))
    while waiting:
        word = waiting.pop()
        name, equals, value = _with_underscores(word).partition("=")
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
