"""The drop-in modules, called as users of the old scripts call them."""

import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import shardsmith
from beam_pipelines import paired
from beam_pipelines.compat import tfrecord, tfrecordutil
from shardsmith import ShardsmithError, UsageError
from tests import support
from tests.pixel_support import (
    KEYS,
    assert_pairs,
    class_ids,
    exr,
    fingerprints,
    make_tuples,
    noise,
    parse_ids,
    read_ids,
    read_planes,
    versions,
)
from tests.support import picture, put

PARAMS = {"res_h": 6, "res_w": 8, "batch": 2, "repeat": False}
PARAMS |= {"shuffle_buffer_size": 1, "num_parallel_calls": 2, "prefetch_buffer_size": 1}


def folders(root):
    return [str(root / key) for key in KEYS]


def test_generator_keeps_order_can_repeat_and_matches_the_job(tmp_path, out):
    expected = make_tuples(tmp_path / "a", 11)
    put(tmp_path / "a/amp/.DS_Store", b"")
    target = tmp_path / "a/train.tfrecord"
    generator = tfrecord.TFRecordGeneratorforTH(str(target), list(KEYS), folders(tmp_path / "a"))
    for _ in range(2):
        generator.generate_record()
        assert fingerprints(read_planes([target], (6, 8))) == fingerprints(
            expected[n] for n in sorted(range(11), key=str)
        )
    paired.run(tmp_path / "a", out, keys=KEYS, single_file="x.tfrecord", pair_by="position")
    assert target.read_bytes() == (out / "x.tfrecord").read_bytes()

    chosen = [[f"{folder}/{number}.exr" for number in (7, 2)] for folder in folders(tmp_path / "a")]
    generator.update_record_paths(tmp_path / "a/test.tfrecord", KEYS, ["ignored"], chosen)
    generator.generate_record()
    loaded = shardsmith.load(tmp_path / "a", "test").as_numpy_iterator()
    assert fingerprints(loaded) == fingerprints([expected[7], expected[2]])
    assert shardsmith.verify(tmp_path / "a", decode=True).records == 13


def test_generator_stops_at_bad_input_and_keeps_the_old_file(tmp_path, out, caplog):
    make_tuples(tmp_path, 4)
    target = out / "train.tfrecord"
    (tmp_path / "phs/3.exr").rename(tmp_path / "phs/9.exr")
    generator = tfrecord.TFRecordGeneratorforTH(target, KEYS, folders(tmp_path))
    generator.generate_record()
    assert "phs/9.exr" in caplog.text
    before = target.read_bytes()
    put(tmp_path / "img/2.exr", exr(Y=noise(0, 3, 3)))
    with pytest.raises(ShardsmithError, match=r"img/2\.exr cannot be used \(shape_mismatch"):
        generator.generate_record()
    assert target.read_bytes() == before and not (out / "_meta/staging").exists()

    (tmp_path / "img/2.exr").unlink()
    for arguments in ({}, {"dir_paths": folders(tmp_path)}, {"file_paths": [["a"], ["b"]]}):
        with pytest.raises(ValueError, match=r"label|dir_paths"):
            tfrecord.TFRecordGeneratorforTH(target, KEYS, **arguments)


def test_subclasses_are_called(tmp_path, out):
    class Named(tfrecord.TFRecordGeneratorforTH):
        def _convert_one_example(self, img_paths):
            example = super()._convert_one_example(img_paths)
            example.features.feature["name"].bytes_list.value.append(img_paths[0].encode()[-5:])
            return example

    class Names(tfrecord.TFRecordExtractor):
        def _extract_fn(self, record):
            return tf.io.parse_single_example(record, {"name": tf.io.FixedLenFeature((), tf.string)})["name"]

    class Sizes(tfrecord.TFRecordGenerator):
        def _convert_one_example(self, img_paths):
            return tf.train.Example(features={"feature": {self.labels[0]: tfrecordutil.int64_feature(len(img_paths))}})

    expected = make_tuples(tmp_path, 3)
    Named(out / "a.tfrecord", KEYS, folders(tmp_path)).generate_record()
    assert fingerprints(read_planes([out / "a.tfrecord"], (6, 8))) == fingerprints(expected)
    batches = Names(out / "a.tfrecord", PARAMS, KEYS).build_dataset()
    assert [batch.numpy().tolist() for batch in batches] == [[b"0.exr", b"1.exr"], [b"2.exr"]]
    Sizes(out / "b.tfrecord", KEYS, folders(tmp_path)).generate_record()
    assert support.read_examples([out / "b.tfrecord"]) == [{"amp": [4]}] * 3
    assert shardsmith.verify(out, decode=True).ok


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True])
def test_extractor_feeds_a_session(tmp_path, request, remote):
    expected = make_tuples(tmp_path / "in", 3)
    root = support.upload(tmp_path / "in", request.getfixturevalue("bucket") + "/in") if remote else tmp_path / "in"
    tfrecord.TFRecordGeneratorforTH(f"{root}/a.tfrecord", KEYS, [f"{root}/{key}" for key in KEYS]).generate_record()
    extractor = tfrecord.TFRecordExtractorforTH("elsewhere.tfrecord", PARAMS, KEYS)
    extractor.update_record_path(f"{root}/a.tfrecord", PARAMS | {"repeat": True}, KEYS)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        following = extractor.build_dataset().get_next()
        batches = [session.run(following) for _ in range(2)]
    assert batches[0]["depth"].shape == (2, 1, 6, 8)
    rows = [{key: batch[key][row] for key in KEYS} for batch in batches for row in range(2)]
    assert fingerprints(rows) == fingerprints([*expected, expected[0]])


def to_features(image, label):
    shape = dict(zip(("height", "width", "depth"), tf.shape(image), strict=True))
    features = {key: tfrecordutil.int64_feature(size) for key, size in shape.items()}
    return features | {"image": tfrecordutil.bytes_feature(image), "label": tfrecordutil.bytes_feature(label)}


PAIRS = [(picture(seed, 8, 12).astype(np.float32), class_ids(seed, 8, 12).astype(np.int32)) for seed in range(12)]


def dataset(count=12):
    images, labels = zip(*PAIRS, strict=True)
    return tf.data.Dataset.from_tensor_slices((np.stack(images), np.stack(labels)[..., None])).take(count)


def one_record():
    """The size that the old script counts for each of them."""
    return sys.getsizeof(tfrecordutil.map_ds_to_example_string(next(iter(dataset())), to_features).numpy())


def save(out, count=12, prefix="train", **options):
    tfrecordutil.save_tensor_ds_to_tfrecord(dataset(count), to_features, out, prefix, **options)


def read(out, prefix="train", **options):
    return list(tfrecordutil.read_tesnor_ds_from_tfrecords_dir(parse_ids, out, prefix, **options).as_numpy_iterator())


def test_bytes_feature_holds_a_serialised_tensor():
    assert tfrecordutil.bytes_feature(tf.constant(7)).bytes_list.value == [bytes.fromhex("08031200220407000000")]
    assert tfrecordutil.int64_feature(True).int64_list.value == [1]
    with pytest.raises(TypeError):
        tfrecordutil.int64_feature(tf.constant(1.5))


@pytest.mark.slow
@pytest.mark.parametrize("compress", [False, True])
def test_saved_datasets_read_back_in_order(out, compress):
    save(out, size_split=one_record(), compress=compress)  # the last record closes a file, and 10 sorts before 2
    save(out, 2, "trainval", compress=compress)
    put(out / "train-0.tfrecord.idx", b"0 16\n")
    assert sorted(versions(out)) == sorted(["trainval-0.tfrecord", *(f"train-{n}.tfrecord" for n in range(12))])
    assert_pairs(read(out, compress=compress, debug_mode=True), PAIRS)
    assert_pairs(read_ids(out, "trainval", compression="ZLIB" * compress), PAIRS[:2])
    assert_pairs([(item["image"], item["label"][..., 0]) for item in shardsmith.load(out).as_numpy_iterator()], PAIRS)
    assert shardsmith.verify(out, decode=True).ok


def test_a_second_save_replaces_the_first_whole_or_not_at_all(out):
    save(out, size_split=2 * one_record())
    save(out, 1, "val")
    save(out, 7, size_split=2 * one_record() + 1, compress=True)
    assert [shard.records for shard in shardsmith.read_manifest(out).parts["train"].shards] == [3, 3, 1]
    before = support.shard_bytes(out)
    assert len(before) == 4

    def failing():
        yield from dataset(5)
        raise KeyError("the user's own")

    with pytest.raises(KeyError):
        tfrecordutil.save_tensor_ds_to_tfrecord(failing(), to_features, out, "train", size_split=1)
    with pytest.raises(ShardsmithError, match="no records"):
        save(out, 0)
    with pytest.raises(UsageError, match="for ever"):
        tfrecordutil.save_tensor_ds_to_tfrecord(dataset().repeat(), to_features, out, "train")
    assert support.shard_bytes(out) == before and not (out / "_meta/staging").exists()
    save(out, 7, size_split=2 * one_record() + 1, compress=True)
    assert support.shard_bytes(out) == before and not (out / "_meta/staging").exists()


def test_designated_index_writes_one_file_and_keeps_the_others(out):
    for index, names in ((1, ["train-1.tfrecord"]), (0, ["train-0.tfrecord", "train-1.tfrecord"])):
        save(out, size_split=6 * one_record(), designated_index=index)
        assert sorted(versions(out)) == names
    assert_pairs(read(out), PAIRS)
    assert shardsmith.verify(out).records == 12


def test_files_of_the_old_script_are_read_but_never_replaced(out):
    with pytest.raises(ShardsmithError, match="no file named train-<n>"):
        tfrecordutil.read_tensor_ds_from_tfrecords_dir(parse_ids, out, "train")
    out.mkdir()
    with tf.io.TFRecordWriter(str(out / "train-0.tfrecord"), "ZLIB") as writer:
        writer.write(tfrecordutil.map_ds_to_example_string(next(iter(dataset())), to_features).numpy())
    assert_pairs(read(out), PAIRS[:1])
    with pytest.raises(ShardsmithError, match="did not write it"):
        save(out)


def test_saving_to_gcs(out, bucket):
    for folder in (out, f"{bucket}/out"):
        save(folder, size_split=5 * one_record(), compress=True)
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out)
    assert_pairs(read(f"{bucket}/out"), PAIRS)


def test_load_reads_records_whose_features_vary(out):
    def varied(number):
        number = int(number)
        features = {
            "image": tfrecordutil.bytes_feature(tf.io.encode_png(picture(number, 4, 4 + number))),
            "grid": tfrecordutil.bytes_feature(tf.ones((number, 2))),
            "rank": tfrecordutil.bytes_feature(tf.ones([1] * number)),
            "list": tf.train.Feature(float_list={"value": [0.5] * number}),
            "type": tfrecordutil.int64_feature(1) if number else tfrecordutil.bytes_feature(1),
        }
        return features | ({"rare": tfrecordutil.int64_feature(7)} if number == 1 else {})

    tfrecordutil.save_tensor_ds_to_tfrecord(tf.data.Dataset.range(3), varied, out, "val")
    loaded = list(shardsmith.load(out, "validation").as_numpy_iterator())
    assert loaded[2].keys() == {"image", "grid", "rank", "list", "rare"}
    np.testing.assert_array_equal(loaded[2]["image"], picture(2, 4, 6))
    assert [item["grid"].shape for item in loaded] == [(0, 2), (1, 2), (2, 2)]
    assert [item["list"].size for item in loaded] == [0, 1, 2]
    assert [item["rare"].tolist() for item in loaded] == [[], [7], []]


def test_memory_does_not_grow_with_the_file(out):
    def peak(count):
        elements = (tf.fill([100_000], number) for number in range(count))
        tracemalloc.start()
        try:
            tfrecordutil.save_tensor_ds_to_tfrecord(elements, lambda x: {"x": tfrecordutil.bytes_feature(x)}, out, "a")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(10)
    assert peak(100) < few + 4_000_000
    assert (out / "a-0.tfrecord").stat().st_size > 40_000_000
