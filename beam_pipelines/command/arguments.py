"""From a command line to a job and Beam's own arguments."""

import argparse
import inspect
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NoReturn

from beam_pipelines.runners.beam_flags import check_beam_args, with_underscores
from shardsmith import flags
from shardsmith.errors import UsageError
from shardsmith.jobs.job import Job

logger = logging.getLogger(__name__)


class _Once(argparse.Action):
    """Keeps a flag's last value, as argparse does, but warns if an earlier one was different."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: str | None = None) -> None:
        value = self.const if value is None else value
        if (earlier := getattr(namespace, self.dest, self.default)) not in (self.default, value):
            logger.warning("--%s is given twice. Taking %s, and not %s.", self.dest, value, earlier)
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Takes `--some-flag` for `--some_flag`, never guesses from a prefix, and raises instead of exiting."""

    def __init__(self, command: str = "", **options: Any) -> None:
        super().__init__(prog=f"shardsmith {command}".strip(), allow_abbrev=False, **options)
        self._switches: set[str] = set()
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = [with_underscores(word) for word in args]
        for index, (word, following) in enumerate(itertools.pairwise(words)):
            if word in self._switches and following.lower() not in flags.BOOLEANS:
                words[index] += "=true"  # or it would take a positional argument for its value
        return super().parse_known_args(words, namespace)

    def add_switch(self, *names: str, help: str, **options: Any) -> None:
        """A boolean flag that also takes `=False`, which is how Airflow passes a templated one."""
        self._switches.update(names)
        self.add_argument(*names, nargs="?", const=True, type=flags.boolean, metavar="BOOL", help=help, **options)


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
