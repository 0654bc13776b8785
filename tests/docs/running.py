"""Follows a page as its reader would: in one folder, with a real shell and a Python that remembers earlier blocks."""

import functools
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests import support
from tests.docs import examples, manual

PROGRAMS = {"shardsmith", "python", "deploy/template.py", "cat", "cp", "echo", "export", "ls", "mv", "printf", "touch"}
"""A block may call only these, so that a new one cannot install something or reach a service by accident."""

_TIMEOUT = 600

# Each line of its input is a block and that block's place. It answers with what that printed, on the given descriptor.
_INTERPRETER = """
def _serve():
    import contextlib, io, json, sys
    answers = open(int(sys.argv.pop()), "w")
    for line in sys.stdin:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(*json.loads(line), "exec"), globals())
        print(json.dumps(printed.getvalue()), file=answers, flush=True)
_serve()
"""


def pages_of(group, groups):
    """Gives one share of the pages that have code."""
    return [page for page in manual.PAGES if manual.code_blocks(page)][group::groups]


def programs_of(command):
    """Gives the first word of each part of a pipe or a list, passing over quotations, remarks and assignments."""
    bare = re.sub(r"""'[^']*'|"[^"]*"|(^|\s)#.*""", "", command)
    parts = (re.sub(r"^(\s*\w+=\S*)*", "", part).split() for part in re.split(r"\||&&|;|\$\(", bare))
    return {words[0] for words in parts if words}


def follow(page, folder, bucket):
    """Runs every block. What they print goes to the test's own output, which `pytest -s` shows."""
    setting = examples.setting_of(page)
    _furnish(folder, setting, bucket)
    python = os.environ.get("SHARDSMITH_DOCS_PYTHON") or sys.executable  # the variable is for trying a wheel
    torch_python, left_out = os.environ.get("SHARDSMITH_TORCH_PYTHON"), []
    with ExitStack() as stack:

        @functools.cache
        def interpreter(python):
            return stack.enter_context(_Interpreter(python, folder))

        for block in manual.code_blocks(page):
            place = f"{page}:{block.line}"
            if block.language == "console":
                for command, *shown in manual.exchanges(block):
                    if not examples.why_not_run(command):
                        _compare(_adapted(command, setting, bucket), shown, python, folder, bucket, place)
                continue
            if block.language != "python":
                script = _adapted("\n".join(_commands_to_run(block)), setting, bucket)
                _run(["bash", "-euxo", "pipefail", "-c", script], python, folder, place)
                continue
            code = "\n" * block.line + _adapted(block.text, setting, bucket)  # so that a traceback has the page's lines
            if name := re.match(r"# (\w+\.py)\n", block.text):  # a file for the reader to save
                (folder / name[1]).write_text(code)
            elif '__name__ == "__main__"' in code:
                (folder / "job.py").write_text(code)
                _run([python, "job.py", *setting.arguments, f"--output=line{block.line}"], python, folder, place)
            elif not setting.is_for_pytorch or "import keras" in code:
                interpreter(python).run(code, support.ROOT / page)
            elif torch_python:
                interpreter(torch_python).run(code, support.ROOT / page)
            else:
                left_out.append(place)
    if left_out:
        pytest.skip(f"SHARDSMITH_TORCH_PYTHON is not set, so {', '.join(left_out)} did not run")


def _furnish(folder, setting, bucket):
    for name, make in setting.inputs.items():
        make(folder / name)
    support.upload(folder / examples.BUCKET, bucket)
    for name in ("benchmarks", "deploy", "examples"):  # but not the packages, which must be found as installed
        (folder / name).symlink_to(support.ROOT / name)


def _commands_to_run(block):
    commands = [command for command in manual.commands(block) if not examples.why_not_run(command)]
    assert all(programs_of(command) <= PROGRAMS for command in commands), block.text
    return commands


def _adapted(text, setting, bucket):
    for change in (*examples.CHANGED_EVERYWHERE, *setting.changes):
        text = text.replace(change.old, change.new)
    assert "DataflowRunner" not in text or "--dry_run" in text, f"This would submit a job: {text}"
    return re.sub(r"(?:gs|s3)://[\w.-]+", bucket, text)


def _environment(python):
    variables = os.environ | {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling anew is a third of each command's time
    return variables


def _run(command, python, folder, place):
    if status := subprocess.run(command, cwd=folder, env=_environment(python), timeout=_TIMEOUT).returncode:
        pytest.fail(f"The block at {place} ended with status {status}.", pytrace=False)


def _compare(command, shown, python, folder, bucket, place):
    """Runs a command, which must print what the page shows, and fail only if the page shows an error."""
    assert programs_of(command) <= PROGRAMS, command
    options = {"cwd": folder, "env": _environment(python), "timeout": _TIMEOUT, "text": True}
    done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    printed = done.stdout.replace(str(folder), examples.HOME).replace(bucket, examples.BUCKET_SHOWN)
    print(f"$ {command}\n{printed}", end="")
    if fault := difference(shown, printed.splitlines()):
        pytest.fail(f"At {place}, `{command}` {fault}", pytrace=False)
    if bool(done.returncode) != any(line.startswith("error:") for line in shown):
        pytest.fail(f"At {place}, `{command}` ended with status {done.returncode}.", pytrace=False)


def difference(shown, printed):
    """Says how a page departs from a command's output, if it does.

    It may leave out whole lines, but no warning, and may put `...` for a part of one. Times and sizes may vary.
    """
    left = iter(printed)
    patterns = {line: ".*".join(map(re.escape, _steady(line).split("..."))) for line in shown if line != "..."}
    for line in shown:
        if line in patterns and not any(re.fullmatch(patterns[line], _steady(real)) for real in left):
            return f"does not print, at that place: {line}"
    for real in printed:
        if real.startswith("warning:") and not any(re.fullmatch(each, _steady(real)) for each in patterns.values()):
            return f"also prints: {real}"
    return None


def _steady(line):
    return " ".join(re.sub(r"\d+\.\d+(?= (s|[kMG]B)\b)|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "N", line).split())


class _Interpreter:
    """A Python process that runs one block after another in its `__main__`."""

    def __init__(self, python, folder):
        answers, answering = os.pipe()
        self._answers = os.fdopen(answers)
        command = [python, "-c", _INTERPRETER, str(answering)]
        options = {"cwd": folder, "env": _environment(python), "pass_fds": [answering], "text": True}
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, **options)
        os.close(answering)

    def run(self, code, place):
        """Runs a block, in which the remark after a `print` is what that must print."""
        print(json.dumps([code, str(place)]), file=self._process.stdin, flush=True)
        if not (answer := self._answers.readline()):
            pytest.fail(f"Python failed in {place}.", pytrace=False)
        print(printed := json.loads(answer), end="")
        if fault := difference(re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE), printed.splitlines()):
            pytest.fail(f"Python in {place} {fault}", pytrace=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._answers.close()
        self._process.communicate(timeout=_TIMEOUT)
