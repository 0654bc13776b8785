"""Packs the code that is running now as a wheel, for workers on other machines.

Beam stages nothing unless told to, and its `--setup_file` needs a source tree. The imported packages are
the one thing that a checkout, a wheel and a git install all have.

The wheel suits any platform: it holds the JPEG kernel as C source, which each worker compiles for itself.
"""

import base64
import hashlib
import importlib.util
import tomllib
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import shardsmith
from shardsmith import storage
from shardsmith.errors import ShardsmithError
from shardsmith.images import jpeg_kernel

PACKAGES = ("beam_pipelines", "shardsmith", "transforms")

_BINARIES = (".so", ".pyd")
_TENSORFLOW = ("keras", "tensorflow")
# Beam's container has these, in versions that suit each other, and none is a codec. A pin would replace them.
_FROM_THE_CONTAINER = (
    *("aiohttp", "google-cloud-storage", "google-crc32c", "jinja2", "numpy", "packaging", "protobuf"),
    *("pyarrow", "pyyaml", "scipy", "tenacity", "tqdm"),
)
_WORKER = {"extra": "", "os_name": "posix", "platform_system": "Linux", "sys_platform": "linux"}


def worker_requirements(
    tensorflow: bool, pinned: bool = True, paths: Iterable[str] = (), extras: Iterable[str] = ()
) -> list[str]:
    """Gives what workers must install. Pinned, they encode with this machine's codecs and so write the same bytes.

    They also get the clients for the stores of `paths`, and these further extras.
    """
    extras = {*extras, *(storage.EXTRAS.get(storage.scheme_of(path), "") for path in paths)}
    wanted = [item for item in _applicable(_declared(), extras) if tensorflow or item.name not in _TENSORFLOW]
    return sorted(map(_pinned if pinned else str, wanted))


def _pinned(item: Requirement) -> str:
    """Gives the installed version of a package that is ours to choose, and otherwise its range."""
    name = canonicalize_name(item.name)
    if name not in _FROM_THE_CONTAINER:
        with suppress(metadata.PackageNotFoundError):
            # `public` drops a suffix such as +cpu, which no index has.
            return f"{name}=={Version(metadata.version(name)).public}"
    return str(item)


def _declared() -> list[str]:
    """A checkout's own list comes first, because an editable install's copy of it goes stale."""
    project_file = Path(shardsmith.__file__).parent.with_name("pyproject.toml")
    if project_file.is_file():
        project = tomllib.loads(project_file.read_text("utf-8")).get("project", {})
        if project.get("name") == "shardsmith":
            extras = project["optional-dependencies"]
            optional = [f"{line}; extra == '{extra}'" for extra, lines in extras.items() for line in lines]
            return project["dependencies"] + optional
    try:
        return metadata.requires("shardsmith") or []
    except metadata.PackageNotFoundError:
        raise ShardsmithError(
            f"The copy of Shardsmith in {project_file.parent} does not say what workers need. Install it with pip."
        ) from None


def _applicable(lines: Iterable[str], extras: Iterable[str]) -> Iterator[Requirement]:
    for item in map(Requirement, lines):
        if not item.marker or item.marker.evaluate(_WORKER):
            yield item
        elif any(item.marker.evaluate(_WORKER | {"extra": extra}) for extra in extras):
            yield Requirement(f"{item.name}{item.specifier}")


def build_wheel(folder: Path, requirements: Iterable[str]) -> Path:
    """Workers get `requirements` as the wheel's dependencies, which leaves `--requirements_file` to the user."""
    stem = f"shardsmith-{shardsmith.__version__}"
    description = ["Metadata-Version: 2.1", "Name: shardsmith", f"Version: {shardsmith.__version__}"]
    files = dict(_package_files())
    files[f"{jpeg_kernel.__name__.replace('.', '/')}/{jpeg_kernel.COMPILE_ON_IMPORT}"] = b""
    files[f"{stem}.dist-info/METADATA"] = _text([*description, *(f"Requires-Dist: {line}" for line in requirements)])
    files[f"{stem}.dist-info/WHEEL"] = _text(
        ["Wheel-Version: 1.0", "Generator: shardsmith", "Root-Is-Purelib: true", "Tag: py3-none-any"]
    )
    record = f"{stem}.dist-info/RECORD"
    files[record] = _text([*(f"{name},{_digest(data)},{len(data)}" for name, data in files.items()), f"{record},,"])

    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)  # undated, so Beam's cache can match it
    return path


def _package_files() -> Iterator[tuple[str, bytes]]:
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root.parent)
            is_hidden = any(part == "__pycache__" or part.startswith(".") for part in name.parts)
            if path.is_file() and not is_hidden and path.suffix not in _BINARIES:
                yield name.as_posix(), path.read_bytes()


def _text(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(data: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
