"""Stands in for iDS's `tfrecordutil.py`: writes any `tf.data.Dataset` to numbered TFRecord files, and reads it back.

File names, the order and the points at which files are cut are the script's. It runs in your process, holds one record
at a time, and departs from the script in these ways:

- It leaves no empty last file, refuses an empty or endless dataset, and removes its own files of an earlier save.
- A tuple is unpacked for your function. A lone tensor or a dict is handed over whole.
- `designated_index` writes only that file and keeps the others, which must have the same compression. Run one such
  save at a time.
- The same features give the same bytes. Its zlib streams come from ISA-L: much faster, and somewhat larger.
- The folder may be in a bucket. It gets a `_meta/` with each key's type and shape, so that `shardsmith.load` needs no
  parser. A key whose type varies between records is left out of that.
- The reader takes only `<prefix>-<n><ext>`, `<prefix><ext>` and `<prefix>-<n>-of-<m><ext>`, in the order of saving.
  It sees the compression in the files, and raises an error if nothing matches.
"""

import glob
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from beam_pipelines.compat._learning import SchemaLearner
from beam_pipelines.compat._reading import read_files, split_path
from beam_pipelines.compat._saving import Saved
from shardsmith import storage
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.samples import Record, Sample
from shardsmith.sharding.in_order import SizeSplitter

__all__ = [
    "bytes_feature",
    "int64_feature",
    "map_ds_to_example_string",
    "read_tensor_ds_from_tfrecords_dir",
    "read_tesnor_ds_from_tfrecords_dir",
    "save_tensor_ds_to_tfrecord",
]

logger = logging.getLogger(__name__)

_EXTENSION = ".tfrecord"

_ToFeatures = Callable[..., Mapping[str, tf.train.Feature]]


def bytes_feature(tensor: Any) -> tf.train.Feature:
    """Makes a feature of the tensor, serialised with its type and shape. `tf.io.parse_tensor` reads it back."""
    return tf.train.Feature(bytes_list={"value": [tf.io.serialize_tensor(tensor).numpy()]})


def int64_feature(value: Any) -> tf.train.Feature:
    """Makes a feature of one integer or boolean, which may be a scalar tensor."""
    if (number := int(value)) != (value.numpy() if tf.is_tensor(value) else value):
        raise TypeError(f"int64_feature takes a whole number, not {value!r}")
    return tf.train.Feature(int64_list={"value": [number]})


def _example(element: Any, to_features: _ToFeatures) -> tf.train.Example:
    arguments = element if isinstance(element, tuple | list) else (element,)  # as `Dataset.map` does
    return tf.train.Example(features=tf.train.Features(feature=to_features(*arguments)))


def map_ds_to_example_string(tensors: Any, example_mapping_fn: _ToFeatures) -> tf.Tensor:
    """Gives one element as a serialised Example, in a scalar string tensor."""
    return tf.constant(_example(tensors, example_mapping_fn).SerializeToString(deterministic=True))


def save_tensor_ds_to_tfrecord(
    ds: Iterable[Any],
    example_mapping_fn: _ToFeatures,
    output_dir: str | os.PathLike[str],
    output_prefix: str,
    output_ext: str = _EXTENSION,
    size_split: float = 4e9,
    compress: bool = False,
    designated_index: int | None = -1,
) -> None:
    """Streams `ds`, in order, into `<output_prefix>-<n><output_ext>`, replacing what was saved so before.

    Args:
      ds: a finite dataset, or any iterable.
      example_mapping_fn: takes an element, unpacked if it is a tuple, and returns a dict of features.
      output_dir: local or in a bucket. Its files change only once every record is written.
      size_split: a file closes after the record that takes it to this many bytes, before compression.
      compress: ZLIB.
      designated_index: write only the file with this number, and leave the others as they are.
    """
    if not size_split > 0:
        raise UsageError(f"size_split is {size_split}, and must be above 0.")
    if isinstance(ds, tf.data.Dataset) and ds.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise UsageError("The dataset repeats for ever. Remove `.repeat()`, or add `.take(n)`.")
    only = None if designated_index == -1 else designated_index
    folder, prefix = _locate(output_dir, output_prefix)
    learner = SchemaLearner()
    job = Saved(
        input="tf.data",
        output=folder,
        compression="zlib" if compress else "none",
        overwrite=only is None,
        part=prefix if output_ext == _EXTENSION else prefix + output_ext,
        patterns=[f"{glob.escape(prefix)}-[0-9]*{glob.escape(output_ext)}"],
        describe=learner.schema,
    )

    def records() -> Iterator[tuple[str, Record]]:
        splitter = SizeSplitter(size_split)
        for position, element in enumerate(ds):
            example = _example(element, example_mapping_fn)
            learner.see(example)
            payload = example.SerializeToString(deterministic=True)
            number = splitter.file_for(len(payload))
            if only in (None, number):
                yield f"{prefix}-{number}{output_ext}", Record(payload, Sample(f"element {position}", job.split, ()))

    job.save(records(), keep_other_files=only is not None)


def _locate(folder: str | os.PathLike[str], prefix: str) -> tuple[str, str]:
    if not prefix.rpartition("/")[2].strip("."):
        raise UsageError(f"The prefix {prefix!r} names no file. Use one such as 'train'.")
    return split_path(os.path.join(folder, prefix))


def read_tensor_ds_from_tfrecords_dir(
    example_mapping_fn: Callable[[tf.Tensor], Any],
    input_dir: str | os.PathLike[str],
    input_prefix: str,
    input_ext: str = _EXTENSION,
    compress: bool = False,
    debug_mode: bool = False,
) -> tf.data.Dataset:
    """Maps `example_mapping_fn` over the records of `<input_prefix>-<n><input_ext>`, in the order they were saved.

    The files show whether they are compressed, so `compress` is not needed. `debug_mode` first reads each
    file through, and names one that fails.
    """
    folder, prefix = _locate(input_dir, input_prefix)
    pattern = re.compile(rf"{re.escape(prefix)}(?:-([0-9]+)(?:-of-[0-9]+)?)?{re.escape(input_ext)}")
    matches = filter(None, (pattern.fullmatch(file.name) for file in storage.list_folder(folder)[0]))
    names = [match[0] for match in sorted(matches, key=lambda match: int(match[1] or -1))]
    if not names:
        raise ShardsmithError(f"{folder} has no file named {prefix}-<n>{input_ext}. Check the folder and the prefix.")
    for name in names if debug_mode else ():
        try:
            count = sum(1 for _ in read_files(folder, [name]).map(example_mapping_fn))
        except tf.errors.OpError as error:
            raise ShardsmithError(f"{storage.join(folder, name)} cannot be read: {error.message}") from error
        logger.info("%s: %d records read.", storage.join(folder, name), count)
    return read_files(folder, names).map(example_mapping_fn, num_parallel_calls=tf.data.AUTOTUNE)


read_tesnor_ds_from_tfrecords_dir = read_tensor_ds_from_tfrecords_dir
