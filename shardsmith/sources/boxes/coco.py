"""A COCO file, paired with the images."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from shardsmith import storage
from shardsmith.common.names import split_in_name
from shardsmith.common.text import counted
from shardsmith.common.threads import batched
from shardsmith.core.objects import (
    COCO,
    DECLARED_IDS,
    UPRIGHT,
    Annotation,
    Instance,
    bad_annotation,
    declared_size,
    make_sample,
)
from shardsmith.core.samples import Fact, Listed, Rejection, understood
from shardsmith.errors import Unusable, UsageError
from shardsmith.sources.boxes import reading
from shardsmith.sources.boxes.annotated import AnnotatedImages
from shardsmith.sources.boxes.box_formats import BOX_FORMATS
from shardsmith.sources.boxes.coco_files import Document, Id, read_document
from shardsmith.sources.boxes.finding import ImageIndex, clean_name
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.layouts import Fit
from shardsmith.storage.trees import Tree

logger = logging.getLogger(__name__)

_USUAL = "xywh"
Found = dict[Id, str | Unusable]  # the key of each image's file, or why it has none


@dataclass(frozen=True, kw_only=True)
class Coco(AnnotatedImages):
    name = COCO

    def fit(self, root: Tree) -> Fit:
        fits = self.has_one_document()
        return Fit(fits, f"--annotations names {'a' if fits else 'no'} JSON file")

    def pieces(self, root: Tree) -> Iterator[list[Listed]]:
        if not self.annotations or not storage.stat(self.annotations):
            raise UsageError("--input_format coco needs --annotations to name a JSON file.")
        return batched(self._list(self.annotations, root), 500)

    def _list(self, path: str, root: Tree) -> Iterator[Listed]:
        file_name, split = path.rpartition("/")[2], self.split or ""
        if not split and (named := split_in_name(file_name)) not in (None, "train"):
            logger.warning("Writing %s as the split train. To name it otherwise, give --split %s.", file_name, named)
        entries = list(root.walk())
        images = ImageIndex(entries, self.input.path)
        document, found, read_as = self._read(path, images)
        names = _class_names(document, path)
        numbered = all(isinstance(label, int) and abs(label) < 1 << 63 for label in names)
        yield Fact(DECLARED_IDS, {name: label if numbered else None for label, name in names.items()})
        categories = counted(len(names), "category", "categories")
        yield understood(
            f"Reading {file_name} as COCO, with {categories}, for the split {split or 'train'}: {read_as.words}."
        )

        for image, key in found.items():
            location = storage.join(images.path, clean_name(document.images[image].name))
            try:
                if isinstance(key, Unusable):
                    location = key.path or location
                    raise key
                location = images.files[key].location
                annotation, classes = _annotation(document, image, names, read_as)
                yield make_sample(key, split, images.files[key], annotation, classes)
            except Unusable as problem:
                yield Rejection(location, problem.reason, f"image {image} of {path}: {problem.detail}", split)
        for image in dict.fromkeys([*document.instances, *document.faults]):
            if image not in found:
                ids = "".join(f", annotation {item[0]}" for item in document.instances.get(image, [])[:20])
                yield Rejection(path, "missing_image", f"its images have no entry with the id {image!r}{ids}", split)
        used = {key for key in found.values() if isinstance(key, str)}
        yield from images.leftovers(used, entries, {path, *self.read_elsewhere})

    def _read(self, path: str, images: ImageIndex) -> tuple[Document, Found, Reading]:
        """Reads the file a second time if its boxes turn out not to be COCO's usual ones."""
        assumed = BOX_FORMATS[self.told.box_format or _USUAL]
        document = read_document(path, assumed, self.with_masks, self.text_encoding)
        found = _find_images(document, images, path)
        told = self.told
        if document.is_label_studios and not told.drawn_on:  # it declares the stored size, but shows photos upright
            told = told._replace(drawn_on=UPRIGHT)
        read_as = reading.choose(list(_witnesses(document, found, images)), _USUAL, told, path)
        if read_as.box_format != assumed:
            del document
            document = read_document(path, read_as.box_format, self.with_masks, self.text_encoding)
        return document, found, read_as


def _find_images(document: Document, images: ImageIndex, path: str) -> Found:
    """An exact name has the first claim on a file. Of other names that lead to one file, none can be trusted."""
    found: Found = {}
    claims: dict[str, list[tuple[Id, str]]] = defaultdict(list)
    folder = path.removeprefix(images.path).rpartition("/")[0] if path.startswith(f"{images.path}/") else ""
    for image, entry in document.images.items():
        name = clean_name(entry.name)
        hints = [f"{folder}/{name}"] if folder else []
        hints += [entry.path] if isinstance(entry.path, str) and clean_name(entry.path).endswith(name) else []
        try:
            key = images.best_of([name, *hints]) if hints and images.candidates(name) else None
            found[image] = key = key or images.find(name)
            claims[key].append((image, name))
        except Unusable as fault:
            found[image] = fault.with_traceback(None)
    for key, claimants in claims.items():
        owner, name = next((claim for claim in claimants if claim[1] == key), claimants[0])
        rival = next((other for _, other in claimants if other != name), None)
        for image, _ in claimants:
            if rival and name != key:
                detail = f"the file could be {name!r} or {rival!r}"
                found[image] = Unusable("ambiguous_image", detail, images.files[key].location)
            elif image != owner:
                found[image] = Unusable(
                    "duplicate_image", f"image {owner} is this file too", images.files[key].location
                )
    return found


def _witnesses(document: Document, found: Found, images: ImageIndex) -> Iterator[Witness]:
    for image, witness in document.witnesses:
        if isinstance(key := found.get(image), str):
            with suppress(Unusable):
                size = declared_size(document.images[image].height, document.images[image].width)
                yield witness._replace(size=size, image=images.files[key])


def _annotation(document: Document, image: Id, names: dict[Id, str], read_as: Reading) -> tuple[Annotation, list[str]]:
    """Takes one image's objects out of the document, and gives them with their classes."""
    entry = document.images[image]
    instances, labels = document.instances.pop(image, []), document.labels.pop(image, [])
    if fault := document.faults.get(image):
        raise bad_annotation(fault)
    for label, instance in zip(labels, instances, strict=True):
        if label not in names:
            raise bad_annotation(f"annotation {instance[0]}: there is no category {label!r}")
    size, mask_size = declared_size(entry.height, entry.width), document.mask_sizes.get(image)
    if size and mask_size and mask_size != size:
        raise bad_annotation(
            f"a mask without a bbox is {mask_size[1]}x{mask_size[0]}, and the image {size[1]}x{size[0]}"
        )
    stretched = []
    if document.is_label_studios and size:  # it scales polygons, unlike rectangles, by the size that it declares
        drawn = (Instance.unpack(item) for item, has in zip(instances, document.outlined[image], strict=True) if has)
        stretched = [instance.id for instance in drawn if reading.is_within(instance.sides, size)]
    measure = read_as.measure(size or mask_size, instances, stretched)
    return Annotation(COCO, str(image), clean_name(entry.name), measure, instances), [names[label] for label in labels]


def _class_names(document: Document, path: str) -> dict[Id, str]:
    """Unique names by id. Exports often begin with an unused category 0, which may share a class's name."""
    used = set().union(*document.labels.values())
    labels: dict[str, Id] = {}
    for label, name in sorted(document.categories.items(), key=lambda item: item[0] not in used):
        if label not in used and (label == 0 or name in labels):
            continue
        if name in labels:
            logger.warning("%s has two categories called %r. Calling the second '%s (%s)'.", path, name, name, label)
            name = f"{name} ({label})"
        labels[name] = label
    return {label: name for name, label in labels.items()}
