"""Stands in for Tensor Holography's `tfrecord.py`: writes tuples of images to one TFRecord file, and reads them.

Arguments and methods are the script's, and files are still paired by position. The generator runs in your process and
decodes on all cores, unless a subclass overrides `_convert_one_example`. It departs from the script in these ways:

- A second `generate_record()` writes the same file again, where the script emptied it.
- EXR is read with the OpenEXR library. A subclass that calls `cv2.imread` still needs an OpenCV that reads EXR.
- A one-channel image, or an EXR's lone R, G or B, fills all three planes of a colour key. Alpha is dropped.
- An EXR without plain R, G and B gives the layer that the key chooses. A `depth` key takes Z if there is one.
- A TIFF is not turned by its orientation tag.
- It raises an error that names the file, and writes nothing, for one that is unreadable or not of the usual size; for
  a deep or luminance-chroma EXR, or one with only two of R, G and B; and for a TIFF with a palette, in CMYK, or with
  values that float32 cannot hold.
- Hidden files, `Thumbs.db` and `desktop.ini` are passed over. It warns if the names suggest other pairs.
- `file_paths` must be as many as `labels`, and becomes a list of tuples. Paths may be in a bucket.
- `build_dataset()` reports a missing file or a missing `_extract_fn` at once.
- It logs one summary, and writes a `_meta/` folder for `shardsmith.load` and `verify`.
"""

import glob
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from beam_pipelines.compat._learning import SchemaLearner
from beam_pipelines.compat._reading import read_files, split_path
from beam_pipelines.compat._saving import Saved
from shardsmith import storage, trees
from shardsmith.common.threads import ordered_map, usable_cores
from shardsmith.core import encoding
from shardsmith.core.parts import Limits, Work
from shardsmith.encoders import planes
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.images.options import DEFAULT_MAX_PIXELS
from shardsmith.samples import PlaneSize, Record, Rejection, Sample
from shardsmith.schema import Schema
from shardsmith.sources import pairing, plane_folders
from shardsmith.storage import FileRef

if TYPE_CHECKING:
    import tensorflow as tf

__all__ = ["TFRecordExtractor", "TFRecordExtractorforTH", "TFRecordGenerator", "TFRecordGeneratorforTH"]

logger = logging.getLogger(__name__)

_Path = str | os.PathLike[str]
_WINDOWS_CLUTTER = ("thumbs.db", "desktop.ini")


class TFRecordGenerator(ABC):
    """Writes one Example for each tuple of files. A subclass says how, in `_convert_one_example`.

    Give one folder for each label in `dir_paths`, or one list of files for each in `file_paths`. Files are
    paired by position.
    """

    def __init__(
        self,
        tfrecord_path: _Path,
        labels: Sequence[str],
        dir_paths: Sequence[_Path] | None = None,
        file_paths: Sequence[Sequence[_Path]] | None = None,
    ) -> None:
        self.update_record_paths(tfrecord_path, labels, dir_paths, file_paths)

    def update_record_paths(
        self,
        tfrecord_path: _Path,
        labels: Sequence[str],
        dir_paths: Sequence[_Path] | None = None,
        file_paths: Sequence[Sequence[_Path]] | None = None,
    ) -> None:
        """Points the generator at other inputs and another output."""
        columns = file_paths
        if columns is None:
            if dir_paths is None:
                raise UsageError("Give dir_paths or file_paths.")
            columns = self._convert_dir_to_file_path(dir_paths)
        if len(columns) != len(labels) or not columns or len(set(labels)) < len(labels):
            raise UsageError(
                f"Give one folder or list for each of several different labels: {len(columns)} for {labels}."
            )
        if len(set(map(len, columns))) > 1:
            counts = ", ".join(f"{label} has {len(column):,}" for label, column in zip(labels, columns, strict=True))
            raise UsageError(f"Each label needs the same number of files: {counts}.")
        self.tfrecord_path = tfrecord_path
        self.labels = labels
        self.file_paths = list(zip(*columns, strict=True))
        self.file_count = len(self.file_paths)

    def _convert_dir_to_file_path(self, dir_paths: Sequence[_Path]) -> list[list[str]]:
        return [_list_files(os.fspath(folder)) for folder in dir_paths]

    @abstractmethod
    def _convert_one_example(self, img_paths: Sequence[Any]) -> "tf.train.Example":
        """Makes the Example for one file of each label."""

    def generate_record(self) -> None:
        """Calls `_convert_one_example` in order, on this thread. The file appears only once it is whole."""
        learner = SchemaLearner()

        def records() -> Iterator[Record]:
            for paths in self.file_paths:
                example = self._convert_one_example(paths)
                learner.see(example)
                yield Record(example.SerializeToString(deterministic=True), Sample(str(paths[0]), "", ()))

        self._save(records(), learner.schema)

    def _save(self, records: Iterable[Record], describe: Callable[[], Schema]) -> None:
        folder, name = split_path(self.tfrecord_path)
        patterns = [glob.escape(name)]
        job = Saved(input=folder, output=folder, overwrite=True, part=name, patterns=patterns, describe=describe)
        job.save((name, record) for record in records)


class TFRecordGeneratorforTH(TFRecordGenerator):
    """Writes one float list for each label: B, G and R planes, or one plane if the label starts with `depth`."""

    def _convert_one_example(self, img_paths: Sequence[Any]) -> "tf.train.Example":
        import tensorflow as tf

        sample, encoder = _sample(img_paths), planes.PlaneExamples(self.labels, DEFAULT_MAX_PIXELS, Limits())
        try:
            record = encoder.encode_sample(sample, [*map(storage.read, sample.files)])
        except Unusable as fault:
            raise _unusable(Rejection(fault.path or sample.location, fault.reason, fault.detail)) from None
        return tf.train.Example.FromString(record.payload)

    def generate_record(self) -> None:
        """Decodes on all cores, unless `_convert_one_example` is overridden."""
        if getattr(self._convert_one_example, "__func__", None) is not TFRecordGeneratorforTH._convert_one_example:
            super().generate_record()
            return
        samples = list(ordered_map(_sample, self.file_paths))
        _warn_of_mismatched_names(self.labels, samples)
        size = plane_folders.usual_size(samples, DEFAULT_MAX_PIXELS, Limits())
        encoder = planes.PlaneExamples(self.labels, DEFAULT_MAX_PIXELS, Limits())

        def records() -> Iterator[Record]:
            sized = (sample._replace(annotation=PlaneSize(*size)) for sample in samples)
            for outcome in encoding.map_samples(encoder.encode_sample, sized, Work(threads=usable_cores())):
                if isinstance(outcome, Rejection):  # the trainer counts on every tuple
                    raise _unusable(outcome)
                yield outcome

        self._save(records(), lambda: planes.schema(self.labels, size))


def _list_files(folder: str) -> list[str]:
    if not storage.is_folder(path := storage.normalize(folder)):
        raise ShardsmithError(f"The folder {folder} does not exist. Check dir_paths.")
    names = (file.name for file in storage.list_folder(path)[0])
    wanted = (name for name in names if not trees.is_hidden(name) and name.lower() not in _WINDOWS_CLUTTER)
    return [os.path.join(folder, name) for name in sorted(wanted)]


def _sample(paths: Sequence[_Path]) -> Sample:
    files: list[FileRef] = []
    for path in paths:
        if not (file := storage.stat(storage.normalize(path))):
            raise ShardsmithError(f"The file {path} does not exist.")
        files.append(file)
    return Sample(files[0].name, "", tuple(files))


def _unusable(rejection: Rejection) -> ShardsmithError:
    return ShardsmithError("{} cannot be used ({}: {}). Nothing was written.".format(*rejection))


def _warn_of_mismatched_names(labels: Sequence[str], samples: Sequence[Sample]) -> None:
    """Warns if the names pair the files otherwise than their positions do, since one of the two is then wrong."""
    columns = zip(*(sample.files for sample in samples), strict=True)
    folders = {label: [(file.name, file) for file in files] for label, files in zip(labels, columns, strict=False)}
    named = {match.refs for match in pairing.by_name(folders) if match.is_whole} if folders else set()
    if named and (odd := [sample for sample in samples if sample.files not in named]):
        example = ", ".join(file.location for file in odd[0].files)
        logger.warning("%d tuples are paired by position although their names differ, such as %s.", len(odd), example)


class TFRecordExtractor:
    """Reads one file as batches. A subclass says how a record is parsed, in `_extract_fn`.

    `dataset_params` holds `batch`, `repeat`, `shuffle_buffer_size`, `num_parallel_calls` and
    `prefetch_buffer_size`.
    """

    def __init__(self, tfrecord_path: _Path, dataset_params: Mapping[str, Any], labels: Sequence[str]) -> None:
        self.iterator: Any = None
        self.update_record_path(tfrecord_path, dataset_params, labels)

    def update_record_path(
        self, tfrecord_path: _Path, dataset_params: Mapping[str, Any], labels: Sequence[str]
    ) -> None:
        """Points the extractor at another file."""
        self.tfrecord_path = storage.normalize(tfrecord_path)
        self.dataset_params = dataset_params
        self.labels = labels

    def _extract_fn(self, tfrecord: "tf.Tensor") -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _extract_fn, which parses one record.")

    def build_dataset(self) -> Any:
        """Gives a TF1 one-shot iterator, which works in a Session, and eagerly too."""
        import tensorflow as tf

        options = self.dataset_params
        folder, name = split_path(self.tfrecord_path)
        records = read_files(folder, [name]).shuffle(options["shuffle_buffer_size"])
        passes = records.repeat(None if options["repeat"] else 1)
        batches = passes.map(self._extract_fn, options["num_parallel_calls"]).batch(options["batch"])
        self.iterator = tf.compat.v1.data.make_one_shot_iterator(batches.prefetch(options["prefetch_buffer_size"]))
        return self.iterator


class TFRecordExtractorforTH(TFRecordExtractor):
    """Gives each label's planes. `dataset_params` also holds their size, as `res_h` and `res_w`."""

    def _extract_fn(self, tfrecord: "tf.Tensor") -> Any:
        from shardsmith.readers import tf_records

        size = self.dataset_params["res_h"], self.dataset_params["res_w"]
        return tf_records.parse(tfrecord, planes.schema(self.labels, size))
