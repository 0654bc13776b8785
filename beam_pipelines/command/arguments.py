"""Parses a command line into a job and Beam's own arguments."""

import argparse
import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from beam_pipelines.command import help_pages
from beam_pipelines.runners.beam_flags import check_beam_args, take_positionals, with_underscores
from shardsmith import flags
from shardsmith.common.alerts import warn
from shardsmith.errors import UsageError

if TYPE_CHECKING:
    from shardsmith.job import Job


Declared = Mapping[str, tuple[flags.Flag, Any]]  # as `flags.flags_of` gives them

_POSITIONALS = {"input": "-i", "output": "-o"}  # each is a flag too, with this short form


class _Once(argparse.Action):
    """Keeps a flag's last value, as argparse does, but warns if an earlier one was different."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: str | None = None) -> None:
        value = self.const if value is None else value
        if (earlier := getattr(namespace, self.dest, self.default)) not in (self.default, value):
            warn("--%s is given twice. Taking %s, and not %s.", self.dest, value, earlier)
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Takes `--some-flag` for `--some_flag`, never guesses from a prefix, and raises instead of exiting."""

    def __init__(self, command: str = "", description: str | None = None, **options: Any) -> None:
        super().__init__(
            prog=f"shardsmith {command}".strip(),
            description=help_pages.opening(command, description),
            formatter_class=help_pages.Formatter,
            allow_abbrev=False,
            **options,
        )
        self._switches: set[str] = set()
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        flagged, plain = _around_dashes(args)
        words = [with_underscores(word) for word in flagged]
        for index, (word, following) in enumerate(itertools.pairwise(words)):
            if word in self._switches and following.lower() not in flags.BOOLEANS:
                words[index] += "=true"  # or it would take a positional argument for its value
        return super().parse_known_args([*words, "--", *plain] if plain else words, namespace)

    def add_switch(self, *names: str, help: str, group: Any = None, **options: Any) -> None:
        """Adds a boolean flag that also takes `=False`, which is how Airflow passes a templated one."""
        self._switches.update(names)
        (group or self).add_argument(
            *names, nargs="?", const=True, type=flags.boolean, metavar=help_pages.SWITCH, help=help, **options
        )


class JobParser(Parser):
    """Reads INPUT and OUTPUT, the flags that are declared, and Beam's."""

    def __init__(self, command: str, description: str | None, declared: Declared, groups: Mapping[str, Sequence[str]]):
        """Makes the parser. Its help shows the flags that `groups` has under each heading, and no others."""
        super().__init__(
            command,
            description,
            usage="%(prog)s INPUT OUTPUT [flags] [Beam's flags]",
            epilog=help_pages.JOB_EPILOG,
            argument_default=argparse.SUPPRESS,
            add_help=False,
        )
        self._declared = declared
        sections = {heading: self.add_argument_group(heading) for heading in groups}
        for heading, names in groups.items():
            for name in names:
                self._add_flag(name, sections[heading])
        for name in declared.keys() - set(itertools.chain(*groups.values())):
            self._add_flag(name, None)
        common = sections[help_pages.COMMON]
        if "json" not in declared:  # `json_output` acts on it
            self.add_switch("--json", help="print the summary, or the error, on stdout as JSON", group=common)
        common.add_argument("-h", "--help", action="help", help="show this page")

    def _add_flag(self, name: str, group: Any) -> None:
        flag, default = self._declared[name]
        spellings = [f"--{name}", *flag.aliases]
        taken = {alias for other, _ in self._declared.values() for alias in other.aliases}
        if (short := _POSITIONALS.get(name)) and short not in taken:
            spellings.insert(0, short)
        text = help_pages.flag_text(flag, default) if group else argparse.SUPPRESS
        if flag.parse is flags.boolean:
            self.add_switch(*spellings, dest=name, help=text, group=group)
        else:
            (group or self).add_argument(*spellings, dest=name, metavar=help_pages.metavar(name, flag), help=text)

    def read(self, words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
        """Gives the declared flags that are there, INPUT and OUTPUT among them, and Beam's as they were typed."""
        flagged, plain = _around_dashes(words)
        known, others = self.parse_known_args(flagged)
        positionals, beam_words = take_positionals(others)
        check_beam_args(beam_words, [*self._declared, "json"])
        given = {name: value for name, value in vars(known).items() if name in self._declared}
        return _with_positionals(given, [*positionals, *plain]), beam_words


def _around_dashes(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Gives the words before `--` and those after it, none of which is a flag."""
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end + 1 :]


def _with_positionals(given: dict[str, Any], positionals: Sequence[str]) -> dict[str, Any]:
    """Adds the positional words to the flags, as INPUT and OUTPUT.

    The first is taken for INPUT even beside `--input`, or `--input *.jpg` would make an image the output.
    """
    advice = "If it comes from a glob, put the glob in quotes."
    placed = dict(zip(_POSITIONALS, positionals, strict=False))
    for name, word in placed.items():
        if name in given:
            raise UsageError(f"{name.upper()} is given twice: as {word!r}, and as --{name} {given[name]!r}. {advice}")
    if len(positionals) > len(placed):
        raise UsageError(f"Unexpected argument {positionals[len(placed)]!r} after INPUT and OUTPUT. {advice}")
    return placed | given


def parse(job_type: type["Job"], words: Sequence[str]) -> tuple["Job", list[str]]:
    declared = flags.flags_of(job_type)
    parser = JobParser(job_type.name, inspect.getdoc(job_type), declared, help_pages.groups_of(job_type))
    given, beam_words = parser.read(words)
    missing: dict[str, Any] = {name: None for name, (_, default) in declared.items() if default is flags.REQUIRED}
    return job_type(**missing | given), check_beam_args(beam_words)


def parse_for_dataset(
    tool: str, description: str | None, declared: Declared, words: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """Reads the flags of a tool whose pipeline works on one dataset, which it gives as `output`, and Beam's."""
    parser = JobParser(tool, description, declared, {help_pages.COMMON: list(declared)[1:]})
    parser.usage = "%(prog)s DATASET [flags] [Beam's flags]"
    given, beam_words = parser.read(words)
    if ("input" in given) == ("output" in given):  # the parser takes the first word for an input
        raise UsageError(f"Name one dataset to {tool}. See `shardsmith {tool} --help`.")
    if "input" in given:
        given["output"] = given.pop("input")
    return given, beam_words
