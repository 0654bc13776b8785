import io
import itertools
import json
import logging
import os

import numpy as np
import pytest
from PIL import Image

import shardsmith
from beam_pipelines import imagenet
from shardsmith import ShardsmithError, storage
from shardsmith.sources.imagenet import counts, labels
from tests import mini_imagenet as mini
from tests import support
from tests.mini_imagenet import DEVKIT, GROUND_TRUTH, SYNSET_LIST, TRAIN_TAR, VALIDATION_TAR, box_xml, write

SYNSETS = TENCH, SNAKE, TISSUE = "n01440764", "n01751748", "n15075141"
PNG, CMYK, TURNED, GREY, SCARRED = (f"{SNAKE}_{number}.JPEG" for number in (11, 12, 13, 14, 15))
BOX_KEYS = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]


def awkward_images():
    exif = Image.Exif()
    exif[0x0112] = 6
    whole = support.encoded(support.picture(44), quality=98)
    return {
        PNG: support.encoded(support.picture(40), "PNG"),
        CMYK: support.encoded(Image.fromarray(support.picture(41)).convert("CMYK"), quality=98),
        TURNED: support.encoded(support.picture(42), exif=exif),
        GREY: support.encoded(support.picture(43)[..., 0]),
        SCARRED: whole[:-300] + whole[-2:],
    }


def generate():
    pictures = (support.encoded(support.picture(seed)) for seed in itertools.count())
    train = {f"{synset}_{number}.JPEG": next(pictures) for synset in SYNSETS for number in (1, 2, 10)}
    # Image 2 is absent, so that pairing by position goes wrong.
    validation = {number: next(pictures) for number in (1, 3, 4, 5)}
    return mini.Miniature(train | awkward_images(), validation, [SNAKE, SNAKE, TISSUE, TENCH, SNAKE, TENCH])


DATA = generate()


def convert(source, out, **settings):
    return imagenet.run(source, out, **{"allow_partial": True, "num_shards": 2} | settings)


def records(dataset):
    examples = support.read_examples(sorted(dataset.glob("*-of-*")))
    return {example["image/filename"][0].decode(): example for example in examples}


def boxes_in(dataset):
    found = {name: np.array([record[key] for key in BOX_KEYS]).T.tolist() for name, record in records(dataset).items()}
    return {name: boxes for name, boxes in found.items() if boxes}


def assert_trainers_decode(record):
    import tensorflow as tf

    (data,), (height,), (width,) = (record[f"image/{key}"] for key in ("encoded", "height", "width"))
    assert tuple(tf.io.extract_jpeg_shape(data)[:2]) == (height, width)
    window = [height // 4, width // 4, height // 2, width // 2]
    assert tf.io.decode_and_crop_jpeg(data, window, channels=3).shape == (*window[2:], 3)


@pytest.fixture(scope="module")
def tars(tmp_path_factory):
    return write(tmp_path_factory.mktemp("download"), DATA.tars())


@pytest.fixture(scope="module")
def reference(tars, tmp_path_factory):
    convert(tars, out := tmp_path_factory.mktemp("reference"))
    return out


@pytest.fixture
def small_imagenet(monkeypatch):
    """Makes the miniature, plus validation image 2, pass for the whole."""
    monkeypatch.setattr(counts, "IMAGES", {"train": 14, "validation": 5})
    monkeypatch.setattr(counts, "SMALLEST_CLASS", {"train": 3, "validation": 1})
    monkeypatch.setattr(counts, "CLASSES", 3)
    return DATA.folders() | {f"validation/{mini.validation_name(2)}": support.encoded(support.picture(99))}


def test_records_have_the_canonical_keys_and_labels(reference):
    found = records(reference)
    assert found.keys() == {*DATA.train, *DATA.flat}
    assert found["ILSVRC2012_val_00000003.JPEG"] == {
        "image/encoded": [DATA.validation[3]],
        "image/height": [48],
        "image/width": [64],
        "image/channels": [3],
        "image/colorspace": [b"RGB"],
        "image/format": [b"JPEG"],
        "image/filename": [b"ILSVRC2012_val_00000003.JPEG"],
        "image/class/label": [3],
        "image/class/synset": [b"n15075141"],
        "image/class/text": [b"n15075141"],
        "image/object/bbox/label": [],
        **{key: [] for key in BOX_KEYS},
    }
    for name, record in found.items():
        assert record["image/class/label"] == [SYNSETS.index(DATA.synset(name)) + 1]
        assert_trainers_decode(record)
    assert shardsmith.verify(reference).ok


def test_only_png_and_cmyk_are_re_encoded(reference):
    found = {name: record["image/encoded"][0] for name, record in records(reference).items()}
    assert {name for name, data in (DATA.train | DATA.flat).items() if found[name] != data} == {PNG, CMYK}
    for name, seed in ((PNG, 40), (CMYK, 41)):
        image = Image.open(io.BytesIO(found[name]))
        assert (image.format, image.mode, set(image.quantization[0])) == ("JPEG", "RGB", {1})  # quality 100
        assert np.abs(np.asarray(image, int) - support.picture(seed)).mean() < 2
    repaired = {
        line["path"].partition(TRAIN_TAR)[2]: line["reason"] for line in support.read_log(reference, "repaired")
    }
    assert repaired == {f"/{SNAKE}.tar/{PNG}": "format", f"/{SNAKE}.tar/{CMYK}": "cmyk"}
    assert (
        json.loads((reference / "_meta/manifest.json").read_text())["parts"]["train"]["tallies"]["decoder_warnings"]
        == 1
    )


@pytest.mark.slow
def test_the_default_is_1024_and_128_shards_without_extension(tars, out):
    imagenet.run(tars, out, allow_partial=True)
    expected = [f"train-{n:05d}-of-01024" for n in range(1024)] + [f"validation-{n:05d}-of-00128" for n in range(128)]
    assert sorted(path.name for pattern in ("train*", "valid*") for path in out.glob(pattern)) == expected


def inside(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


LAYOUTS = {
    "flat validation": (DATA.folders(), ""),
    "validation by synset": (DATA.sorted_folders(), ""),
    "kaggle": (DATA.kaggle(), ""),
    "deep in kaggle": (DATA.kaggle(), "ILSVRC/Data/CLS-LOC"),
    "kaggle's zip": ({"imagenet-object-localization-challenge.zip": mini.zip_bytes(DATA.kaggle())}, ""),
    "a glob of tars": (DATA.tars(), "ILSVRC2012_img_*.tar"),
    "half unpacked": (
        inside("ILSVRC2012_img_train", DATA.class_tars()) | inside("ILSVRC2012_img_val", DATA.flat) | DATA.devkit(),
        "",
    ),
    "tars beside a cut extraction": (DATA.tars() | dict(list(DATA.train_folders().items())[:4]), ""),
    "a tar without labels beside sorted folders": (
        DATA.sorted_folders() | {VALIDATION_TAR: mini.tar_bytes(DATA.flat)},
        "",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_bytes_of_the_tars(layout, reference, tmp_path, out):
    files, start = LAYOUTS[layout]
    convert(write(tmp_path / "in", files) / start, out)
    assert support.shard_bytes(out) == support.shard_bytes(reference)


def test_every_file_is_accounted_for(tmp_path, out):
    stray = support.encoded(support.picture())
    files = DATA.kaggle() | inside(
        "ILSVRC/Data/CLS-LOC",
        {"train/stray.JPEG": stray, "val/ILSVRC2012_val_00000099.JPEG": stray, f"train/{TENCH}/cut.JPEG": stray[:-50]},
    )
    found = convert(write(tmp_path / "in", files), out).counts
    assert (found.listed, found.written, found.skipped, found.ignored) == (len(files), 18, 1, 2)
    assert [line["reason"] for line in support.read_log(out, "rejected")] == ["truncated", "no_class", "no_class"]


def test_one_split_at_a_time_gives_the_same_dataset(tars, reference, out):
    convert(tars / VALIDATION_TAR, out)
    convert(tars / TRAIN_TAR, out)
    assert support.shard_bytes(out) == support.shard_bytes(reference)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"cats/a.jpg": b""}, "Found no ImageNet"),
        (inside("val", DATA.flat), "Found no labels for the images in .*/val"),
        (DATA.train_folders("a/train") | DATA.train_folders("b/train"), "Both .*a/train and .*b/train hold train"),
        ({f"{TRAIN_TAR}.gz": mini.tar_bytes(DATA.class_tars(), "w:gz")}, "compressed with gzip"),
        ({TRAIN_TAR: DATA.tars()[TRAIN_TAR][:15000]}, "cut short in the middle of 'n.*tar'"),
        ({TRAIN_TAR: mini.tar_bytes({f"{TENCH}.tar": b"x" * 999})}, f"{TRAIN_TAR}/{TENCH}.tar cannot be read"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_bad_download_is_explained(files, message, tmp_path, out):
    with pytest.raises(ShardsmithError, match=message):
        convert(write(tmp_path / "in", files), out)


def test_model_gardens_glob_must_find_only_shards(tars, out):
    support.put(out / "valid_notes.txt", b"")
    with pytest.raises(ShardsmithError, match=r"valid_notes\.txt would pass for"):
        convert(tars, out)


LABEL_FILES = {
    SYNSET_LIST: DATA.synset_list(),
    "windows.txt": b"\xef\xbb\xbf" + DATA.synset_list().replace(b"\n", b"\r\n"),
    "kaggle.csv": DATA.kaggle_table(),
    "pairs.txt": "".join(f"val/{mini.validation_name(n)} {s}\n" for n, s in enumerate(DATA.labels, 1)).encode(),
    "reordered.csv": "\n".join(
        [
            "PredictionString;note;ImageId",
            *(f"{s} 1 2 3 4;;{mini.validation_name(n)}" for n, s in enumerate(DATA.labels, 1)),
        ]
    ).encode(),
    "kit.tar.gz": mini.tar_bytes(DATA.devkit(), "w:gz"),
    "kit.zip": mini.zip_bytes(DATA.devkit()),
    **DATA.devkit(),
}


@pytest.mark.parametrize("name", [*LABEL_FILES, DEVKIT])
def test_every_source_gives_the_same_labels(name, tmp_path):
    expected = {f"ILSVRC2012_val_0000000{number}": synset for number, synset in enumerate(DATA.labels, 1)}
    assert labels.read_given(str(write(tmp_path, LABEL_FILES) / name)) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({GROUND_TRUTH: b"490\n361\n"}, "need its meta.mat"),
        ({GROUND_TRUTH: b"490\n361\n", "meta.mat": b"junk" * 99}, "is not the devkit's"),
        ({GROUND_TRUTH: b"1\n", "meta.mat": DATA.devkit()[f"{DEVKIT}/data/meta.mat"][:-40]}, "is not the devkit's"),
        (
            {GROUND_TRUTH: b"1\n4\n", "meta.mat": DATA.devkit()[f"{DEVKIT}/data/meta.mat"]},
            "Line 2 .* not the id of a class",
        ),
        ({GROUND_TRUTH: b"ILSVRC2012_val_00000001.JPEG 65\nILSVRC2012_val_00000002.JPEG 970\n"}, "class numbers"),
        ({"a.txt": b"n01440764\n\nn01440764\nn01440764\n"}, "Line 2 .* is blank"),
        ({"a.txt": b"n01440764 tench\nn01443537 goldfish\n"}, "Line 1 .* not a synset"),
        ({"a.txt": b"\n"}, "is empty"),
        ({"a.csv": b"a,n01440764\na.JPEG,n01443537\n"}, "Line 2 .* second label"),
        ({"a.csv": b"a,n01440764\nb,\n"}, "Line 2 .* not an image and its synset"),
        ({"a.tar.gz": mini.tar_bytes({"readme": b""}, "w:gz")}, "is not the devkit"),
        ({"a.tar.gz": LABEL_FILES["kit.tar.gz"][:200]}, "cut short"),
    ],
)
def test_doubtful_labels_are_refused(files, message, tmp_path):
    with pytest.raises(ShardsmithError, match=message):
        labels.read_given(str(write(tmp_path, files) / next(iter(files))))


def test_given_labels_win_over_those_beside_the_images(reference, tmp_path, out):
    source = write(tmp_path / "in", DATA.folders() | {SYNSET_LIST: f"{TENCH}\n".encode() * 6})
    convert(source, out, validation_labels=support.put(tmp_path / "mine.csv", DATA.kaggle_table()))
    assert support.shard_bytes(out) == support.shard_bytes(reference)


def test_labels_that_contradict_the_folders_stop_the_run(tmp_path, out):
    wrong = support.put(tmp_path / "wrong.txt", f"{TENCH}\n".encode() * 6)
    with pytest.raises(ShardsmithError, match=f"00000001.JPEG is filed under {SNAKE}, but .* call it {TENCH}"):
        convert(write(tmp_path / "in", DATA.sorted_folders()), out, validation_labels=wrong)


def test_synsets_fix_the_labels_and_give_the_text(tars, tmp_path, out):
    listed = support.put(
        tmp_path / "synsets.txt", f"{SNAKE}\tsea snake\n{TENCH} tench, Tinca tinca\nn01443537\n".encode()
    )
    summary = convert(tars, out, synsets=listed)
    classes = {(*record["image/class/label"], *record["image/class/text"]) for record in records(out).values()}
    assert classes == {(1, b"tench, Tinca tinca"), (3, b"sea snake")}
    assert summary.counts.skipped == 4


@pytest.mark.parametrize(
    ("text", "message"), [(b"", "no synset"), (DATA.synset_list(), "Line 2 .* repeats"), (b"a\nb", "Line 2")]
)
def test_a_bad_list_of_synsets_is_refused(text, message, tmp_path):
    with pytest.raises(ShardsmithError, match=message):
        labels.read_synsets(str(support.put(tmp_path / "synsets.txt", text)))


XML = {
    f"train/{TENCH}/{TENCH}_1.xml": box_xml(
        (200, 100),  # not the image's size
        (TENCH, 50, 25, 100, 50),
        ("fish", 150, 500, -9, 50),  # a plain word; reversed and outside
        (SNAKE, 0, 0, 9, 9),  # another class
        ("n09999999", 0, 0, 50, 25),  # a synset outside the challenge
        (TENCH, 7, 0, 7, 50),  # no area
    ),
    "val/ILSVRC2012_val_00000003.xml": box_xml((64, 48), (TISSUE, 16, 12, 32, 48)),
}
EXPECTED_BOXES = {
    f"{TENCH}_1.JPEG": [[0.25, 0.25, 0.5, 0.5], [0, 0.5, 0.75, 1], [0, 0, 0.25, 0.25]],
    "ILSVRC2012_val_00000003.JPEG": [[0.25, 0.25, 0.5, 1]],
}
BOX_FILES = {
    **inside("xml", XML),
    "xml.tar": mini.tar_bytes(XML),
    "slim.csv": "".join(
        f"{name},{','.join(f'{value:.4f}' for value in box)}\n"
        for name, found in EXPECTED_BOXES.items()
        for box in found
    ).encode(),
    "headed.csv": "\n".join(
        ["ymax,xmax,ymin,xmin,filename"]
        + [",".join(map(str, [*box[::-1], name])) for name, found in EXPECTED_BOXES.items() for box in found]
    ).encode(),
    "LOC_train_solution.csv": (
        f"ImageId,PredictionString\n{TENCH}_1,{TENCH} 16 12 32 24 {TENCH} 0 24 48 48 "
        f"{SNAKE} 1 1 5 5 {TENCH} 0 0 16 12 \n"
    ).encode(),
    "LOC_val_solution.csv": f"ImageId,PredictionString\nILSVRC2012_val_00000003,{TISSUE} 16 12 32 48\n".encode(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["xml", "xml.tar", "slim.csv", "headed.csv", "LOC_*_solution.csv"])
def test_every_source_gives_the_same_boxes(name, tars, tmp_path, out):
    convert(tars, out, boxes=write(tmp_path / "boxes", BOX_FILES) / name)
    assert boxes_in(out) == EXPECTED_BOXES
    assert records(out)[f"{TENCH}_1.JPEG"]["image/object/bbox/label"] == [1, 1, 1]
    loaded = [sample["boxes"].numpy().tolist() for sample in shardsmith.load(out, "validation")]
    assert max(loaded, key=len) == [[0.25, 0.25, 1, 0.5]]


def test_unreadable_xml_rejects_its_image(tars, tmp_path, out):
    bad = {
        f"{TENCH}/{TENCH}_2.xml": b"<annotation><obj",
        f"{TENCH}/{TENCH}_10.xml": box_xml((0, 0), (TENCH, 1, 1, 2, 2)),
        f"{SNAKE}/{SNAKE}_1.xml": b'<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>',
        f"{SNAKE}/{SNAKE}_2.xml": box_xml((9, 9), (SNAKE, "nan", 1, 2, 2)),
    }
    assert convert(tars, out, boxes=write(tmp_path / "boxes", XML | bad)).counts.written == 14
    rejected = {(line["path"], line["reason"]) for line in support.read_log(out, "rejected")}
    assert rejected == {(str(tmp_path / "boxes" / name), "bad_annotation") for name in bad}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"other.JPEG,0,0,1,1\n", "No box in"),
        (b"a.JPEG,0,0,1,1\nb.JPEG,10,10,90,90\n", "Line 2"),
        (b"", "Found no boxes"),
    ],
)
def test_useless_boxes_are_refused(text, message, tars, tmp_path, out):
    with pytest.raises(ShardsmithError, match=message):
        convert(tars, out, boxes=support.put(tmp_path / "boxes.csv", text))


def test_a_partial_download_fails_before_any_image_is_converted(tars, out):
    error = support.cli("imagenet", "--input", tars, "--output", out, status=1).stderr
    assert "train has 14 images, not 1,281,167 (1,281,153 missing; 3 of 1,000 synsets" in error
    assert "validation has 4 images, not 50,000 (49,996 missing; absent: ILSVRC2012_val_00000002, " in error
    assert "--allow_partial" in error
    assert os.listdir(out / "_meta") == ["archives"]


def test_a_rejection_makes_a_whole_download_partial(small_imagenet, tmp_path, out):
    source = write(tmp_path / "in", small_imagenet)
    assert convert(source, out, allow_partial=False).counts.written == 19
    published = support.shard_bytes(out)

    support.put(source / "train" / TENCH / f"{TENCH}_1.JPEG", b"not an image")
    with pytest.raises(ShardsmithError, match=r"train has 13 images, not 14 \(1 missing; 1 were rejected\)"):
        convert(source, out, allow_partial=False)
    assert support.shard_bytes(out) == published
    assert len(support.read_log(out, "failed/rejected")) == 1
    assert convert(source, out).counts.written == 18


def test_a_split_is_missing_unless_the_output_has_it(small_imagenet, tmp_path, out):
    source = write(tmp_path / "in", small_imagenet)
    with pytest.raises(ShardsmithError, match="all 5 validation images are missing"):
        convert(source / "train", out, allow_partial=False)
    convert(source / "train", out)
    assert convert(source / "validation", out, allow_partial=False).counts.written == 5


def test_a_longer_list_of_synsets_is_not_imagenet(small_imagenet, tmp_path, out):
    listed = support.put(tmp_path / "all.txt", "\n".join(["n00004475", *SYNSETS]).encode())
    with pytest.raises(ShardsmithError, match="4 synsets, not 3, which shifts the labels"):
        convert(write(tmp_path / "in", small_imagenet), out, allow_partial=False, synsets=listed)


def test_plan_warns_and_writes_nothing(tars, out, caplog):
    with caplog.at_level(logging.WARNING):
        imagenet.run(tars, out, plan=True, beam_args=["--direct_num_workers=1"])
    assert "train has 14 images" in caplog.text
    assert not out.exists()


@pytest.mark.slow
def test_tars_on_gcs_are_read_by_pinned_ranges_and_indexed_once(tars, reference, bucket, proxy):
    def reads():
        return [path for _, path in proxy.requests if "alt=media" in path and "ILSVRC2012_img" in path]

    source = support.upload(tars, f"{bucket}/in")
    convert(source, f"{bucket}/out")
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(reference)
    assert len(reads()) >= 18
    assert all("generation=" in path for path in reads())
    assert len(list(storage.walk(f"{bucket}/out/_meta/archives"))) == 5

    proxy.requests.clear()
    convert(source, f"{bucket}/out")
    assert not reads()


def test_a_stale_or_damaged_index_is_made_again(reference, tmp_path, out):
    source = write(tmp_path / "in", DATA._replace(validation={4: DATA.validation[4]}).tars())
    convert(source, out)
    support.put(source / VALIDATION_TAR, DATA.tars()[VALIDATION_TAR])
    convert(source, out)
    assert support.shard_bytes(out) == support.shard_bytes(reference)
    for number, index in enumerate(sorted((out / "_meta/archives").iterdir())):
        index.write_bytes(index.read_bytes()[: number * 20])
    assert convert(source, out).counts.written == 18


@pytest.mark.slow
def test_real_label_files_agree(real_data):
    folder = real_data / "imagenet-labels"
    listed = labels.read_given(str(folder / SYNSET_LIST))
    assert len(listed) == 50_000
    assert labels.read_given(str(folder / "LOC_val_solution.csv")) == listed
    names = ("LOC_synset_mapping.txt", "synset_words.txt", "imagenet_lsvrc_2015_synsets.txt")
    assert all(list(labels.read_synsets(str(folder / name))) == sorted(set(listed.values())) for name in names)
    with pytest.raises(ShardsmithError, match="pairs images with class numbers"):
        labels.read_given(str(folder / "not-devkit" / GROUND_TRUTH))


@pytest.mark.slow
def test_real_photos_give_the_same_records_from_all_three_layouts(real_data, tmp_path):
    folder = real_data / "imagenet-labels"
    truth = (folder / SYNSET_LIST).read_text().split()
    photos = {path.name[:9]: path.read_bytes() for path in sorted((real_data / "photos").glob("*.JPEG"))}
    train = {f"{synset}_1.JPEG": data for synset, data in photos.items()} | awkward_images()
    train[CMYK] = (real_data / "jpeg" / "ycck.jpg").read_bytes()
    data = mini.Miniature(train, {truth.index(synset) + 1: photos[synset] for synset in list(photos)[::4]}, truth)
    kaggle = data.kaggle() | {"LOC_val_solution.csv": (folder / "LOC_val_solution.csv").read_bytes()}

    outputs = [tmp_path / f"out{number}" for number in range(3)]
    for out, files in zip(outputs, (data.tars(), data.folders(), kaggle), strict=True):
        convert(write(out.with_suffix(".in"), files), out, synsets=folder / "LOC_synset_mapping.txt")
    assert support.shard_bytes(outputs[0]) == support.shard_bytes(outputs[1]) == support.shard_bytes(outputs[2])

    indices = [int(line.split()[1]) for line in (folder / "not-devkit" / GROUND_TRUTH).read_text().splitlines()]
    label_of = {synset: index + 1 for synset, index in zip(truth, indices, strict=True)}
    found, originals = records(outputs[0]), data.train | data.flat
    assert found.keys() == originals.keys()
    for name, record in found.items():
        assert record["image/class/label"] == [label_of[data.synset(name)]]
        assert (record["image/encoded"] == [originals[name]]) == (name not in (PNG, CMYK))
        assert_trainers_decode(record)
    assert found[f"{TENCH}_1.JPEG"]["image/class/text"] == [b"tench, Tinca tinca"]
    assert found[PNG]["image/class/label"] == [66]


def test_max_side_shrinks_larger_images_and_leaves_boxes_in_place(tmp_path, out):
    small = support.encoded(support.picture(1, 24, 32))
    files = {f"train/{TENCH}/{TENCH}_1.JPEG": DATA.train[f"{TENCH}_1.JPEG"], f"train/{TENCH}/{TENCH}_2.JPEG": small}
    table = support.put(tmp_path / "boxes.csv", f"ImageId,PredictionString\n{TENCH}_1,{TENCH} 16 12 32 48\n".encode())
    convert(write(tmp_path / "in", files), out, max_side=32, boxes=table)
    shrunk, kept = (records(out)[f"{TENCH}_{number}.JPEG"] for number in (1, 2))
    assert (shrunk["image/height"], shrunk["image/width"], kept["image/encoded"]) == ([24], [32], [small])
    assert_trainers_decode(shrunk)
    assert boxes_in(out) == {f"{TENCH}_1.JPEG": [[0.25, 0.25, 0.5, 1]]}
