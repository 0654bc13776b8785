"""Reads YOLO's label files, one for each image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardsmith.common.alerts import warn
from shardsmith.common.names import some_of, split_named
from shardsmith.core.objects import LARGEST_FRACTION
from shardsmith.core.statistics import ClassStats, ObjectStats, understood
from shardsmith.errors import Unusable, UsageError
from shardsmith.formats.yolo_config import YAML, Config
from shardsmith.samples import Statistic
from shardsmith.sources.boxes import reading, voc_splits, yolo_lines, yolo_splits
from shardsmith.sources.boxes.box_formats import BOX_FORMATS
from shardsmith.sources.boxes.download import Download, download_of, spread, with_extension
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.boxes.sidecars import Pairs, Sidecars, namesakes, splits_in_words
from shardsmith.sources.boxes.voc_splits import Membership
from shardsmith.sources.boxes.yolo_splits import Places, YoloDataset
from shardsmith.sources.image_index import ImageIndex, stem
from shardsmith.sources.layouts import Fit, Item
from shardsmith.storage import FileRef
from shardsmith.trees import Entry, Tree, is_image

Seen = tuple[FileRef, list[float]]  # an image, and the numbers after the class on one of its lines


@dataclass(frozen=True, kw_only=True)
class Yolo(Sidecars):
    name = "yolo"
    reads_splits = True

    def fit(self, root: Tree) -> Fit:
        download = download_of(root, self.input)
        if self.one_file:
            fits = yolo_splits.describes(self.one_file.name)
        else:
            filled = [file for _, file in self._texts(download) if file.size]
            stems = {stem(file.name) for key, file in download.entries if is_image(key)} if filled else ()
            starts = ((file, download.start_of(file)) for file in spread(filled))
            fits = any(
                yolo_lines.LINE.match(start) if stem(file.name) in stems else yolo_lines.has_boxes(start)
                for file, start in starts
            )
        return Fit(fits, f"it has {'' if fits else 'no '}text files with a class and a box on each line")

    def without_namesake(self, entry: Entry, images: ImageIndex, download: Download) -> None:
        name = stem(entry[0])
        if len(keys := images.twins(name) or namesakes(name, images, anywhere=False)) > 1:
            raise Unusable("ambiguous_image", f"it could be for {keys[0]} or {keys[1]} in {images.path}")
        if yolo_lines.LINE.match(download.start_of(entry[1])):
            raise Unusable("missing_image", f"no one image in {images.path} has its name")

    def _texts(self, download: Download) -> list[Entry]:
        notes = download.notes(None if self.one_file else self.annotations)
        return [entry for entry in with_extension(notes, ".txt") if not yolo_splits.describes(entry[0])]

    def list_download(self, download: Download) -> Iterator[Item]:
        images, texts = ImageIndex(download.files, self.input.path), self._texts(download)
        pairs, faults = self.pair(texts, images, download)
        if not pairs and not faults:
            raise UsageError(f"No image in {self.input.path} has a YOLO label file. Check --input and --annotations.")

        def look(file: FileRef, key: str) -> list[Seen]:
            return [(images.files[key], line.values) for line in yolo_lines.read_lines(file, self.text_encoding)]

        description, seen = self._describe(download), self.look_at_some(pairs, look)
        config = description.config
        if (own := tuple(config.names_by_folder)) and not all(file.location.startswith(own) for file in pairs.values()):
            lists = some_of([file.location for file in description.names_files])
            raise UsageError(f"{lists} disagree. Give --annotations the one that holds for all the labels.")
        if not config.keypoint_shape:
            has_yaml = any(key.lower().endswith(YAML) for key, _ in description.mains)
            shape = yolo_lines.keypoint_shape([values for _, values in seen], has_yaml, self.where)
            config = config._replace(keypoint_shape=shape)
        read_as = self._choose_reading(seen, bool(config.keypoint_shape))
        places = self._places(description, images, pairs, download)
        doubted = {stem(file.name) for _, file in faults}  # their label files may be among the faults
        bare = yolo_splits.unlabelled(pairs, places, images, self.text_encoding) if pairs else set()
        bare = {key for key in bare if stem(images.files[key].name) not in doubted}
        membership = self._divide([*pairs, *bare], places, images)
        empty = yolo_splits.backgrounds(bare, membership.splits, self.where)
        files: dict[str, FileRef | None] = {**pairs, **dict.fromkeys(empty)}
        splits = {key: membership.splits[key] for key in files}

        classes = f"named by {description.names_files[0].name}" if config.names else "their numbers"
        poses = f" Lines have {config.keypoint_shape[0]} keypoints." if config.keypoint_shape else ""
        yield understood(
            f"Reading YOLO label files, {splits_in_words(splits, membership.origin)}: classes are "
            f"{classes}, class 0 gets the id 1, and {read_as.words}.{poses}"
        )
        if empty:
            yield understood("Images without a label file are background.")
        yield from self._statistics(config)
        labels = yolo_lines.YoloReader(config, read_as, self.with_masks, self.with_keypoints, self.text_encoding)
        yield from self.list_pairs(labels.annotate, files, faults, splits, images)
        read = [*places.lists, *description.names_files, *(file for _, file in description.mains)]
        yield from self.leftovers(files, faults, images, download, read)

    def _describe(self, download: Download) -> YoloDataset:
        if file := self.one_file:
            given = [(file.path.removeprefix(f"{self.input.path}/"), file)]
        else:
            given = yolo_splits.among(download.notes(self.annotations), download)
        others = yolo_splits.among(download.files, download) if self.annotations else given
        return yolo_splits.read(given, others, self.classes, self.text_encoding)

    def _statistics(self, config: Config) -> Iterator[Statistic]:
        if config.names:
            yield ClassStats({name: number + 1 for number, name in config.names.items()})
        else:
            warn("No data.yaml, obj.names or classes.txt names the classes. To name them, give --classes.")
            yield ClassStats(are_ids=True)
        if self.with_keypoints and config.keypoint_shape:
            yield ObjectStats(keypoints=config.keypoint_shape[0])
        else:
            self.refuse_shapes(self.where, masks=False)

    def _choose_reading(self, seen: Sequence[Seen], has_poses: bool) -> Reading:
        large = sum(max(values[:4], default=0) > 2 * LARGEST_FRACTION for _, values in seen)
        if not self.told.box_format and 2 * large > len(seen):
            raise UsageError(
                f"The boxes in {self.where} are not in fractions of the image, as YOLO's are. Give --box_format "
                "cxcywh, xywh or xyxy if they are in pixels."
            )
        boxes = [Witness(values[:4], image=image) for image, values in seen if len(values[: 5 - has_poses]) == 4]
        if self.told.box_format or any(0 < value < 1 for box in boxes for value in box.values):
            return reading.choose(boxes, "cxcywh", self.told, self.where, is_named=True)
        return Reading(BOX_FORMATS["cxcywhn"], self.told.drawn_on)

    def _places(self, description: YoloDataset, images: ImageIndex, pairs: Pairs, download: Download) -> Places:
        """Finds each split's folders or lists: those that the description names, or else lists named like splits."""
        labels = {file.location for file in pairs.values()}
        notes = [*download.files, *(download.notes(self.annotations) if self.annotations else ())]
        texts = {key: file for key, file in notes if key.lower().endswith(".txt") and file.location not in labels}
        if description.config.splits:
            return yolo_splits.find_places(description.config, description.mains[0], images, texts)
        named = {file: split_named(stem(file.name)) for _, file in with_extension(list(texts.items()), ".txt")}
        return Places("their lists", lists={file: own for file, own in named.items() if own and own != "trainval"})

    def _divide(self, keys: Sequence[str], places: Places, images: ImageIndex) -> Membership:
        if not places.splits:
            return voc_splits.by_folder(keys, self.split, "image")
        return Membership(yolo_splits.assign(keys, places, images, self.split, self.text_encoding), places.origin)
