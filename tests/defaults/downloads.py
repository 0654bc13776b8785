"""Runs `convert` on a folder `in`, and lists what the command that it chooses would write."""

import functools
import io
import json
import re
import shlex
import tarfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

import shardsmith
from beam_pipelines import cli
from beam_pipelines.command import convert as command
from shardsmith.errors import Undecided
from shardsmith.jobs.guessing.candidates import Candidate, Odds
from shardsmith.jobs.guessing.deciding import decide
from shardsmith.jobs.guessing.input_view import InputView
from shardsmith.samples import Rejection, Sample
from tests.defaults.support import photo, run, write

JOBS = {name: cli._job_type(name) for name in cli.JOBS}
JPEG = photo(0, 64)


def files(*paths, content=JPEG):
    for path in paths:
        write(f"in/{path}", content)


def lines(path, rows, header=None):
    write(f"in/{path}", "".join(f"{row}\n" for row in [*filter(None, [header]), *rows]))


def guess(path="in"):
    return decide(InputView(str(Path(path).absolute()), "", {}), JOBS)


def convert(path="in"):
    chosen, others = guess(path)
    assert chosen, others
    return run(shlex.join([chosen.job, *command._job_words(chosen, {"input": path, "output": "out"})]))


def listed(candidate=None):
    """Counts the samples by split and classes, without reading an image. None may be rejected."""
    candidate = candidate or guess().chosen
    assert candidate, guess().others
    source = JOBS[candidate.job](**{"input": "in", "output": "out", **candidate.flags}).recipe().source
    items = [item for piece in source.pieces() for item in source.list_piece(piece)]
    assert [item for item in items if isinstance(item, Rejection)] == []
    return Counter(" ".join([each.split or "train", *each.classes]) for each in items if isinstance(each, Sample))


def job_lists(job, **flags):
    return listed(Candidate(job, "", Odds.CLEAR, flags))


def matlab(path, **variables):
    scipy.io.savemat(buffer := io.BytesIO(), variables, do_compression=True)
    write(f"in/{path}", buffer.getvalue())


def advised(job):
    """Gives the message with which a job stops, and what it lists with each of the flags that the message advises."""
    with pytest.raises(Undecided) as stop:
        job_lists(job)
    advice = [shlex.split(words) for words in re.findall(r"(?:Give|or) (--.*?) to ", str(stop.value))]
    flags = [dict(zip((word[2:] for word in words[::2]), words[1::2], strict=True)) for words in advice]
    return str(stop.value), {shlex.join(words): job_lists(job, **own) for words, own in zip(advice, flags, strict=True)}


def offers():
    """Gives what each command lists that `convert` offers when it cannot choose, by the command's flags."""
    chosen, others = guess()
    assert not chosen
    return {
        " ".join([each.job, *(f"--{name} {value}" for name, value in each.flags.items() if name != "input")]): listed(
            each
        )
        for each in others
        if not each.problem
    }


def refusal(path="in"):
    """Gives the message with which `convert` stops, before or in the job."""
    chosen, others = guess(path)
    if not chosen:
        return str(command._no_choice(InputView(str(Path(path).absolute()), "", {}), others))
    with pytest.raises(shardsmith.ShardsmithError) as stop:
        convert(path)
    return str(stop.value)


def tar(path, members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in members:
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    write(f"in/{path}", buffer.getvalue())


def cells(contents):
    return [{"bytes": data, "path": None} for data in contents]


def parquet(path, seeds=(), features=None, **columns):
    images = {"image": cells(map(functools.partial(photo, side=64), seeds))} if seeds else {}
    table = pa.table(images | (columns or {"label": [seed % 2 for seed in seeds]}))
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(table.replace_schema_metadata(metadata), buffer := io.BytesIO())
    write(f"in/{path}", buffer.getvalue())
