"""Virtual environments made without a network: they borrow third-party packages, but never the checkout."""

import os
import shutil
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def copy_source(folder):
    """The working tree's files for a build, since building leaves debris beside them."""
    for name in ("beam_pipelines", "shardsmith", "transforms"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    shutil.copytree(ROOT / "reader", folder / "reader", ignore=shutil.ignore_patterns("build"))
    for name in (".gitignore", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, folder)
    return folder


def distributions(lines, folder=None):
    """The installed distributions that meet these requirements, and all that they need. `folder` has them, if given."""
    found, seen, waiting = {}, set(), list(map(Requirement, lines))
    while waiting:
        item = waiting.pop()
        name = canonicalize_name(item.name)
        if (key := (name, frozenset(item.extras))) not in seen:
            seen.add(key)
            found[name] = next(iter(metadata.distributions(name=name, path=[str(folder)] if folder else sys.path)))
            for needed in map(Requirement, found[name].requires or ()):
                if not needed.marker or any(needed.marker.evaluate({"extra": x}) for x in ("", *item.extras)):
                    waiting.append(needed)
    return found


def create(folder, requirements, lender=None):
    """An environment that holds links to just these packages. Returns its interpreter."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for distribution in distributions(["pip", *requirements], lender).values():
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / name).is_symlink():
                (packages / name).symlink_to(Path(distribution.locate_file(name)))
    return folder / "bin" / "python"


def with_extra(folder, requirements, lender=None):
    """Variables that give a process an extra's packages, and leave its environment without them for other tests."""
    (packages,) = create(folder, requirements, lender).parent.parent.glob("lib/python*/site-packages")
    return os.environ | {"PYTHONPATH": str(packages)}


def install(python, source):
    """With its dependencies, which pip must find in place: having no index, it can replace none of the links."""
    offline = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    run(python, "-I", "-m", "pip", "--isolated", "install", *offline, source)


def build_wheel(folder, subfolder=""):
    source = copy_source(folder / "source")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source / subfolder, cwd=folder)
    shutil.rmtree(source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def commit_source(folder):
    """A git+file:// URL of the working tree."""
    git = ["git", "-C", copy_source(folder), "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Source")
    return f"git+{folder.as_uri()}"
