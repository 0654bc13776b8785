"""From a command line to a job and Beam's own arguments."""

import argparse
import difflib
import inspect
import itertools
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from shardsmith import flags
from shardsmith.errors import UsageError
from shardsmith.job import Job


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
        epilog="Beam's flags, such as --runner and --direct_num_workers, are passed on.",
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

    actions: dict[str, Any] = {}

    class Recorder:
        def add_argument(self, *names: str, action: Any = None, **_: Any) -> None:
            actions.update(dict.fromkeys(names, action))

        add_value_provider_argument = add_argument

    for options_type in PipelineOptions.__subclasses__():
        options_type._add_argparse_args(Recorder())  # the documented hook, despite its name
    spellings = {_with_underscores(name): name for name in actions}

    checked, takes_value = [], False
    for word in words:
        name, equals, value = _with_underscores(word).partition("=")
        if not name.startswith("--"):
            if not takes_value:
                raise UsageError(f"Unexpected argument {word!r}. If it comes from a glob, put the glob in quotes.")
            checked.append(word)
            takes_value = False
            continue
        if name not in spellings:
            candidates = ([f"--{own}" for own in own_names], spellings)
            close = [match for names in candidates for match in difflib.get_close_matches(name, names, 1, 0.7)]
            close.sort(key=lambda match: -difflib.SequenceMatcher(None, name, match).ratio())
            raise UsageError(f"There is no flag {name}. " + (f"Did you mean {close[0]}?" if close else "See --help."))
        is_switch = actions[spellings[name]] in ("store_true", "store_false")
        takes_value = not equals and not is_switch
        if not (is_switch and equals):
            checked.append(spellings[name] + equals + value)
        elif _switch_value(name, value):
            checked.append(spellings[name])
    return checked


def _switch_value(name: str, value: str) -> bool:
    try:
        return flags.boolean(value)
    except ValueError as error:
        raise UsageError(f"{name} {value!r}: {error}.") from None
