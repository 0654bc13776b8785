"""Offers the functions of `stateful_load_cnnvecs.py`, over uncompressed `.tfrec` files that have no manifest.

A stream is a list of files that continue one another. For a dataset that the `sequences` job wrote, use
`shardsmith.load_sequences`, which knows where its breaks are. The windows are the script's: every second record, with
the next one's label as the target. It departs from the script in these ways:

- Windows are [L, vector length] and [L, classes]. Row i is always stream i, and gives zeros once that has ended.
- It gives one finite pass, whose steps are counted from the files. Clear the model's state between passes, and call
  `.repeat()` for an endless dataset.
- Importing reads and sets nothing. The class map is a list, a JSON file or a pickle, of which nothing is executed.
  Without one, the classes are the files' labels, sorted.
- A file in both lists is an error. The lists of `record_splitter.get_filelists()` have that fault, so take those
  files out of `train_files`.

The script's writer filled a short last file up to 1024 records with uninitialised memory, which no reader can detect.
Leave such files out, or convert the frames again with `shardsmith sequences --model`.
"""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from shardsmith import storage
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.formats import class_maps
from shardsmith.formats.class_maps import ClassMap, ClassMapSource
from shardsmith.readers.sequences import plain_sequences, tf_windows, windows
from shardsmith.readers.sequences.plain_sequences import SequenceStream

_Path = str | os.PathLike[str]
_FileList = _Path | Iterable[_Path]


def read_tfrecord(
    example: tf.Tensor, class_map: ClassMapSource | None = None, vector_length: int = 2048
) -> tuple[tf.Tensor, tf.Tensor]:
    """Gives one record's vector and its label: one-hot if there is a class map, and otherwise as it is stored."""
    classes = None if class_map is None else class_maps.resolve(class_map)
    if classes:
        parsed = tf.io.parse_single_example(
            example, tf_windows.WindowSpec((vector_length,), len(classes[0]), classes).features
        )
        return parsed["image"], tf_windows.one_hot(parsed["label"], classes)
    features = {
        "image": tf.io.FixedLenFeature((vector_length,), tf.float32),
        "label": tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True),
    }
    parsed = tf.io.parse_single_example(example, features)
    return parsed["image"], parsed["label"]


def load_dataset(
    filenames: _FileList, sequence_length: int, class_map: ClassMapSource | None = None
) -> tf.data.Dataset:
    """Gives one pass over one stream, as (inputs [L, vector length], one-hot targets [L, classes]).

    Without a class map, the classes are the distinct labels of these files, sorted.
    """
    stream = plain_sequences.open_stream(_paths(filenames))
    return _windows(stream, sequence_length, _classes(class_map, [stream]))


def combined_dataset(
    dataset: tf.data.Dataset | Sequence[tf.data.Dataset], length_of_tensorslices: int | None = None
) -> tf.data.Dataset:
    """Gives batches in which row i always continues stream i. A stream that has ended gives zeros until all have.

    `dataset` holds what `load_dataset` gave for each stream, as a list or as a dataset of datasets.
    """
    streams = list(dataset)
    if not streams or not all(isinstance(stream, tf.data.Dataset) for stream in streams):
        raise UsageError("combined_dataset takes one dataset for each stream, as load_dataset gives them.")
    if length_of_tensorslices not in (None, len(streams)):
        raise UsageError(f"length_of_tensorslices is {length_of_tensorslices}, but there are {len(streams)} streams.")
    spec = streams[0].element_spec
    if any(stream.element_spec != spec for stream in streams):
        raise UsageError("The streams differ in shape. Load them with one sequence_length and one class_map.")

    zeros = tf.nest.map_structure(lambda part: tf.zeros(part.shape, part.dtype), spec)
    idle = tf.data.Dataset.from_tensors((zeros, False)).repeat()
    padded = tuple(stream.map(lambda *window: (window, True)).concatenate(idle) for stream in streams)

    def stack(*rows: Any) -> Any:
        return tf.nest.map_structure(lambda *parts: tf.stack(parts), *rows)

    stacked = tf.data.Dataset.zip(padded).map(stack)
    batches = stacked.take_while(lambda _, live: tf.reduce_any(live)).map(lambda batch, _: batch)
    lengths = [int(stream.cardinality()) for stream in streams]
    if min(lengths) >= 0:
        batches = batches.apply(tf.data.experimental.assert_cardinality(max(lengths)))
    return batches.prefetch(tf.data.AUTOTUNE)


def get_datasets(
    sequence_length: int = 10,
    train_files: Iterable[_FileList] = (),
    validation_files: Iterable[_FileList] = (),
    class_map: ClassMapSource | None = None,
) -> tuple[tf.data.Dataset, tf.data.Dataset | None, int, int]:
    """Gives the training batches, the validation batches, and the exact number of each in one pass.

    Args:
      sequence_length: the frames in a window.
      train_files: a list of files for each stream, in time order. A plain list of files is one stream.
      validation_files: the same. Without any, the validation data is None.
      class_map: the label vectors in one-hot order, or the path of `class_map.p`. By default, the
        distinct labels of all the files, sorted.
    """
    train_lists, validation_lists = _file_lists(train_files), _file_lists(validation_files)
    if not train_lists:
        raise UsageError("get_datasets needs train_files: a list of .tfrec files for each stream.")
    trained = {path for paths in train_lists for path in paths}
    if leaked := [path for paths in validation_lists for path in paths if path in trained]:
        raise ShardsmithError(f"{leaked[0]} is in both train_files and validation_files. Take it out of one.")
    train, validation = (list(map(plain_sequences.open_stream, lists)) for lists in (train_lists, validation_lists))
    classes = _classes(class_map, [*train, *validation])

    def combine(streams: Sequence[SequenceStream]) -> tf.data.Dataset:
        return combined_dataset([_windows(stream, sequence_length, classes) for stream in streams])

    train_data, validation_data = combine(train), combine(validation) if validation else None
    return train_data, validation_data, len(train_data), 0 if validation_data is None else len(validation_data)


def _paths(files: _FileList) -> list[str]:
    return [storage.normalize(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]


def _file_lists(lists: Iterable[_FileList]) -> list[list[str]]:
    items: list[Any] = [lists] if isinstance(lists, str | os.PathLike) else list(lists)
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return [_paths(items)]
    return [_paths(item) for item in items]


def _classes(class_map: ClassMapSource | None, streams: Sequence[SequenceStream]) -> ClassMap:
    if class_map is None:
        return sorted({label for stream in streams for label in plain_sequences.distinct_labels(stream)})
    return class_maps.resolve(class_map)


def _windows(stream: SequenceStream, sequence_length: int, classes: ClassMap) -> tf.data.Dataset:
    if stream.label_width != len(classes[0]):
        raise UsageError(
            f"The labels in {stream.files.paths[0]} have {stream.label_width} numbers, and those of the class map "
            f"have {len(classes[0])}."
        )
    windowing = windows.Windowing(sequence_length)
    rows = windows.deal([range(sum(stream.files.records))], windowing, 1)
    if not rows[0].windows:
        inputs = tf.zeros((0, sequence_length, stream.vector_length))
        return tf.data.Dataset.from_tensor_slices((inputs, tf.zeros((0, sequence_length, len(classes)))))
    layout = tf_windows.WindowSpec((stream.vector_length,), stream.label_width, classes)
    return tf_windows.batches(stream.files, layout, windowing, rows).map(lambda x, y, _: (x[0], y[0]))
