"""What programs may rely on. Lines can be added to public_surface.txt, and never changed or removed.

`python -m tests.test_public_surface` prints today's.
"""

import importlib
import inspect
from pathlib import Path

from beam_pipelines import cli
from shardsmith import flags
from shardsmith.core.recipe import Recipe
from shardsmith.job import Job

_COMPAT = ("tfrecord", "tfrecordutil", "stateful_load_cnnvecs")
_FOR_NEW_JOBS = {
    "beam_pipelines.cli": "main",
    "beam_pipelines.launch": "run_job",
    "shardsmith.errors": "Unusable",
    "shardsmith.flags": "flag positive",
    "shardsmith.images.prepare": "prepare_image",
    "shardsmith.job": "Job",
    "shardsmith.samples": "Ignored Record Rejection Sample Skipped",
    "shardsmith.schema": "Field Schema",
    "shardsmith.trees": "KnownFiles is_image open_tree",
    "shardsmith.wire": "bytes_feature example float_list int64_feature",
}


def parameters(name, function):
    """A line each, so that one more parameter changes no line."""
    yield name
    try:
        signature = inspect.signature(function)
    except ValueError:  # a bare exception class
        return
    for position, parameter in enumerate(signature.parameters.values()):
        positional = parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        plain = parameter.replace(annotation=parameter.empty)
        if isinstance(plain.default, frozenset):  # its order varies, and it may grow
            plain = plain.replace(default=...)
        yield f"{name}({f'{position}: ' if positional else ''}{plain})"


def members(module_name, names):
    module = importlib.import_module(module_name)
    for name in names:
        value = getattr(module, name)
        yield from parameters(f"{module_name}.{name}", value)
        if inspect.isclass(value) and "compat" in module_name:
            for method, function in inspect.getmembers(value, inspect.isfunction):
                if not method.startswith("_"):
                    yield from parameters(f"{module_name}.{name}.{method}", function)


def surface():
    for package in ("shardsmith", "transforms"):
        yield from members(package, importlib.import_module(package).__all__)
    for module, names in _FOR_NEW_JOBS.items():
        yield from members(module, names.split())
    yield from (f"shardsmith.job.Job.{name}" for name in vars(Job) if not name.startswith("_"))
    yield from (f"a recipe's {name}" for name in ("source", "steps", "encoder") if name in Recipe.__annotations__)
    for name in _COMPAT:
        module = importlib.import_module(f"beam_pipelines.compat.{name}")
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        yield from members(module.__name__, [key for key in own if not key.startswith("_")])
    yield from (f"shardsmith {tool}" for tool in ("convert", *cli.TOOLS))
    common = flags.flags_of(Job)
    for job in cli.JOBS:
        job_type = importlib.import_module(f"beam_pipelines.{job}").JOB
        yield f"beam_pipelines.{job}.{job_type.__name__}"
        yield from members(f"beam_pipelines.{job}", ["run"])
        for name, (flag, default) in flags.flags_of(job_type).items():
            if common.get(name) != (flag, default):
                shown = "required" if default is flags.REQUIRED else repr(default)
                yield from (f"shardsmith {job} {spelling}: {shown}" for spelling in (f"--{name}", *flag.aliases))


def test_the_public_surface_is_the_pinned_one():
    pinned = set(Path(__file__).with_name("public_surface.txt").read_text().splitlines())
    current = set(surface())
    assert not pinned - current, "a released name, flag or default has changed"
    assert not current - pinned, "add these to public_surface.txt, if they are meant to be public for good"


if __name__ == "__main__":
    print(*surface(), sep="\n")
