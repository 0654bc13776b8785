"""Describes a dataset whose files may not all be in their places yet."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shardsmith import storage
from shardsmith.dataset.manifest import Manifest


@dataclass(frozen=True)
class Draft:
    """Describes the dataset as it is about to be."""

    output: str
    manifest: Manifest = field(default_factory=Manifest)
    places: Mapping[str, str] = field(default_factory=dict)  # where the files that have yet to be moved are

    def locate(self, name: str) -> str:
        """Gives the path at which the file that will be called `name` can be read now."""
        return storage.join(self.output, self.places.get(name, name))
