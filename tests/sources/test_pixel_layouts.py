"""Where the segmentation, paired, glow, imagenet and sequences jobs find their files, and how they count them."""

import numpy as np
import pytest

from beam_pipelines import paired
from shardsmith import ShardsmithError, storage
from shardsmith.errors import StorageError
from shardsmith.jobs.glow import Glow
from shardsmith.jobs.imagenet import ImageNet
from shardsmith.jobs.paired import Paired
from shardsmith.jobs.segmentation import Segmentation
from shardsmith.jobs.sequences import Sequences
from shardsmith.sources.sequences.frame_labels import read_labels
from shardsmith.sources.sequences.frame_numbers import number_frames
from tests import mini_imagenet as mini
from tests.listings import books, listing
from tests.support import encoded, put

PNG = encoded(np.eye(4, dtype=np.uint8), "PNG")
TENCH = "n01440764"
BOTH = {"train": 1, "validation": 1}


def lay_out(folder, names):
    for name in names.split():
        put(folder / name, PNG)
    return folder


def cityscapes(images, masks, *kinds):
    frames = [f"{split}/ulm/ulm_00000{number}_000019" for number, split in enumerate(["train", "val", "test"])]
    names = [f"{images}/{frame}_leftImg8bit.png" for frame in frames]
    return " ".join(names + [f"{masks}/{frame}_gtFine_{kind}.png" for frame in frames for kind in kinds])


MASK_LAYOUTS = {
    "ade20k": "images/training/a.jpg annotations/training/a.png images/validation/b.jpg annotations/validation/b.png",
    "wrapped": "x/y/Training/Images/a.jpg x/y/Training/GT/a.png x/y/Val/Images/b.jpg x/y/Val/GT/b.png",
    "other spellings": "img/seg_train/a.jpg mask/train/a.png img/seg_val/b.jpg mask/valid/b.png img/seg_test/c.jpg",
    "camvid": "train/a.png train_labels/a_L.png val/b.png val_labels/b_L.png test/c.png",
    "segnet": "train/a.png trainannot/a.png val/b.png valannot/b.png",
    "suffixes": "train_images/a.jpg train_masks/a_mask.gif valid_images/b.jpg valid_masks/b_mask.gif",
    "roboflow": "train/a.rf.1.jpg train/a.rf.1_mask.png valid/b.rf.2.jpg valid/b.rf.2_mask.png test/c.jpg",
    "cityscapes": cityscapes("leftImg8bit", "gtFine", "color", "instanceIds", "labelIds"),
    "unzipped apart": cityscapes("leftImg8bit_trainvaltest/leftImg8bit", "gtFine_trainvaltest/gtFine", "labelIds"),
}


@pytest.mark.parametrize("layout", MASK_LAYOUTS)
def test_layouts_of_masks_are_recognised(tmp_path, layout):
    found = books(Segmentation(input=lay_out(tmp_path, MASK_LAYOUTS[layout])))
    assert (found.splits, found.rejections, found.files) == (BOTH, [], len(MASK_LAYOUTS[layout].split()))
    for sample in found.samples:
        image, mask = (file.path.removeprefix(str(tmp_path)) for file in sample.files)
        assert not any(word in image for word in ("mask", "annot", "label", "gtFine", "GT"))
        assert "gtFine" not in mask or mask.endswith("labelIds.png")


def test_cityscapes_training_ids_are_preferred_and_a_flag_takes_others(tmp_path):
    lay_out(tmp_path, cityscapes("leftImg8bit", "gtFine", "labelIds", "labelTrainIds"))
    for flags, ending in (({}, "_labelTrainIds"), ({"mask_suffix": "_labelIds"}, "_labelIds")):
        found = books(Segmentation(input=tmp_path, **flags))
        assert [sample.files[1].name.endswith(f"{ending}.png") for sample in found.samples] == [True, True]
        assert f"end in {ending}" in found.said
    assert books(Segmentation(input=tmp_path, split="test")).splits == {"test": 1}


def test_flags_settle_a_layout_that_is_unclear(tmp_path):
    lay_out(tmp_path, "images/a.jpg gt/a.png labels/trimaps/a.png train/b.jpg train_masks/b.png")
    with pytest.raises(ShardsmithError, match=r"Both gt/ and labels/.*--mask_folder"):
        books(Segmentation(input=tmp_path))
    assert [sample.key for sample in books(Segmentation(input=tmp_path, mask_folder="labels/trimaps")).samples] == [
        "a.jpg"
    ]
    assert [sample.key for sample in books(Segmentation(input=tmp_path, input_format="camvid")).samples] == ["b.jpg"]
    with pytest.raises(ShardsmithError, match=r"has no JPEGImages/\. Check"):
        books(Segmentation(input=tmp_path, input_format="voc"))


def test_a_folder_of_masks_is_taken_only_if_it_has_no_rival(tmp_path):
    (sample,) = books(Segmentation(input=lay_out(tmp_path, "images/a.jpg annotations/trimaps/a.png"))).samples
    assert sample.files[1].path.endswith("trimaps/a.png")
    with pytest.raises(ShardsmithError, match="Both 1st_manual/ and annotations/"):
        books(Segmentation(input=lay_out(tmp_path, "1st_manual/a.gif")))


def test_a_suffix_that_is_no_word_still_pairs(tmp_path):
    lay_out(tmp_path, "Image_01L.jpg Image_01L_1stHO.png Image_01R.jpg Image_01R_1stHO.png")
    pairs = [
        [file.name for file in sample.files]
        for sample in books(Segmentation(input=tmp_path, mask_suffix="_1stHO")).samples
    ]
    assert pairs == [["Image_01L.jpg", "Image_01L_1stHO.png"], ["Image_01R.jpg", "Image_01R_1stHO.png"]]


@pytest.mark.parametrize("folders", [["bus", "train"], ["training_set"]])
def test_folders_that_make_no_splits_stay_in_the_keys(tmp_path, folders):
    lay_out(tmp_path, " ".join(f"{side}/{folder}/a.png" for side in ("images", "masks") for folder in folders))
    assert [sample.key for sample in books(Segmentation(input=tmp_path)).samples] == [
        f"{name}/a.png" for name in folders
    ]


def test_voc_lists_in_any_spelling_and_encoding(tmp_path):
    lay_out(tmp_path, "JPEGImages/\u732b.jpg SegmentationClass/\u732b.png JPEGImages/b.jpg SegmentationClass/b.png")
    put(tmp_path / "ImageSets/Segmentation/Training.txt", "\u732b\n".encode("shift_jis"))
    put(tmp_path / "ImageSets/Segmentation/validate.txt", b"b\n")
    found = books(Segmentation(input=tmp_path, text_encoding="shift_jis"))
    assert (found.splits, found.files, found.stats.unread) == (BOTH, 6, {})


JOBS = {
    "segmentation": (Segmentation, {}, "{split}/images/1.png {split}/masks/1.png"),
    "segmentation by side": (Segmentation, {}, "images/{split}/1.png masks/{split}/1.png"),
    "paired": (Paired, {"keys": "amp,img"}, "{split}/amp/1.png {split}/img/1.png"),
    "paired by key": (Paired, {"keys": "amp,img"}, "amp/{split}/1.png img/{split}/1.png"),
    "glow": (Glow, {"res": 4}, "{split}_4x4/1.png"),
    "imagenet": (ImageNet, {}, f"{{split}}/{TENCH}/1.png"),
    "sequences": (Sequences, {}, "{split}/take/1.png"),
    "sequences, wrapped": (Sequences, {}, "clips/{split}/take/1.png"),
}


def with_splits(folder, job, *splits, **flags):
    kind, usual, names = JOBS[job]
    return kind(input=lay_out(folder, " ".join(names.format(split=split) for split in splits)), **usual, **flags)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("splits", [("train", "val"), ("Training", "Validation"), ("training", "validate")])
def test_a_split_folder_means_the_same_in_every_job(tmp_path, job, splits):
    found = books(with_splits(tmp_path, job, *splits))
    assert found.splits == BOTH and "validation" in found.said


@pytest.mark.parametrize("job", JOBS)
def test_split_takes_one_of_several(tmp_path, job):
    found = books(with_splits(tmp_path, job, "training", "valid", split="val"))
    assert (found.splits, found.stats.skipped.total()) == ({"validation": 1}, 1)


@pytest.mark.parametrize("job", ["segmentation", "paired", "imagenet", "sequences"])
def test_split_names_an_input_that_has_none(tmp_path, job):
    assert books(with_splits(tmp_path / "in", job, ".")).splits == {"train": 1}
    assert books(with_splits(tmp_path / "in", job, ".", split="val")).splits == {"validation": 1}


@pytest.mark.parametrize("job", JOBS)
def test_every_file_is_counted_and_unread_data_is_named(tmp_path, job):
    inside = JOBS[job][2].format(split="train").split()[0].rpartition("/")[0]
    lay_out(tmp_path, f"README.md more.zip .git/x.png extra/deep/a.parquet {inside}/1.json {inside}/.DS_Store")
    if not job.startswith("sequences"):
        lay_out(tmp_path, "previews/a.png cover.png")
    found = books(with_splits(tmp_path, job, "train", "val"))
    assert found.splits == BOTH
    assert found.files == sum(path.is_file() for path in tmp_path.rglob("*"))
    assert found.stats.unread == {"archive": 1, "Parquet or Arrow file": 1, "label or annotation file": 1}


def test_images_outside_the_layout_are_named(tmp_path):
    found = books(Paired(input=lay_out(tmp_path, "amp/1.png phs/1.exr"), keys="amp"))
    assert found.stats.skipped.total() == 1 and "outside that layout: phs/." in found.said


def test_a_folder_that_is_only_counted_need_not_be_readable(tmp_path, monkeypatch, caplog):
    def walk(path, exclude):
        if path.endswith("private"):
            raise StorageError(f"Cannot list {path}")
        return real(path, exclude)

    real = storage.walk
    monkeypatch.setattr(storage, "walk", walk)
    assert books(Paired(input=lay_out(tmp_path, "amp/1.png private/a.txt"), keys="amp")).splits == {"train": 1}
    assert "not counted: Cannot list" in caplog.text


def test_the_pixel_flags_reach_glow_and_paired():
    assert Glow(pixel_range="0:4095").recipe().encoder.options.pixel_range == (0, 4095)
    assert Paired(input="in", keys="amp", bands="4").recipe().encoder.bands == (4,)
    with pytest.raises(ShardsmithError, match="needs --encoding keep"):
        Paired(input="in", keys="amp", background="white")


@pytest.mark.parametrize("text", ["frame,,a,b\nf1.jpg,,4,5\n", "a,b,frame\n4,5,f1.jpg\n"])
def test_frame_labels_with_an_empty_column_or_the_name_last(tmp_path, text):
    assert read_labels(str(put(tmp_path / "labels.csv", text.encode())))[1] == [(2, "f1.jpg", (4, 5))]


def test_a_dataset_among_its_input_is_not_counted(tmp_path):
    lay_out(tmp_path, "amp/1.png")
    paired.run(tmp_path, tmp_path, keys="amp", single_file="train.tfrecord")
    assert books(Paired(input=tmp_path, output=tmp_path, keys="amp")).files == 1


def test_imagenet_does_not_call_unread_what_it_reads(tmp_path):
    files = {
        f"train/{TENCH}/{TENCH}_1.JPEG": PNG,
        f"val/{mini.validation_name(1)}": PNG,
        mini.SYNSET_LIST: TENCH.encode(),
        f"boxes/{TENCH}/{TENCH}_1.xml": mini.box_xml((4, 4), (TENCH, 0, 0, 2, 2)),
    }
    mini.write(tmp_path / "in", files)
    assert books(ImageNet(input=tmp_path / "in", boxes=tmp_path / "in/boxes")).stats.unread == {}
    zipped = books(ImageNet(input=put(tmp_path / "zip/all.zip", mini.zip_bytes(files)).parent))
    assert (zipped.files, zipped.stats.unread) == (4, {"label or annotation file": 1})


def test_imagenets_text_files_take_the_encoding(tmp_path):
    lay_out(tmp_path / "in", "val/\u9b5a.JPEG")
    texts = {
        "validation_labels": ("labels.csv", f"\u9b5a,{TENCH}\n"),
        "synsets": ("synsets.txt", f"{TENCH} \u9bc9\n"),
        "boxes": ("boxes.csv", "\u9b5a.JPEG,0,0,0.5,0.25\n"),
    }
    flags = {flag: put(tmp_path / name, text.encode("shift_jis")) for flag, (name, text) in texts.items()}
    xml = put(tmp_path / "xml/\u9b5a.xml", mini.box_xml((4, 4), ("\u9bc9", 0, 0, 2, 1)).decode().encode("shift_jis"))
    for boxes in (flags["boxes"], xml.parent):
        (sample,) = books(
            ImageNet(input=tmp_path / "in", text_encoding="shift_jis", **flags | {"boxes": boxes})
        ).samples
        assert sample.annotation == ("\u9bc9", (((0, 0, 0.5, 0.25), False),))


def test_frame_labels_take_the_encoding_and_count_as_read(tmp_path):
    lay_out(tmp_path, "\u732b1.png \u732b2.png")
    put(tmp_path / "labels.csv", "\u732b1.png,4\n\u732b2.png,5\n".encode("shift_jis"))
    found = books(Sequences(input=tmp_path, text_encoding="shift_jis"))
    assert ([sample.classes for sample in found.samples], found.stats.unread) == ([("4",), ("5",)], {})


@pytest.mark.parametrize("names", ["training/a/1.png match/b/1.png", "cams/train/a/1.png", "test_1/1.png test_2/1.png"])
def test_recordings_that_only_sound_like_splits_are_train(tmp_path, names):
    assert books(Sequences(input=lay_out(tmp_path, names), splits="train=1")).splits == {"train": len(names.split())}


@pytest.mark.parametrize(
    ("stems", "numbers"),
    [
        ("0.85 0.9 0.95 1.0 1.05 1.1", [0, 1, 2, 3, 4, 5]),
        ("0 0.5 1 1.5 2", [0, 1, 2, 3, 4]),
        ("cam2_0,25s cam2_0,5s cam2_0,75s cam2_1,5s", [0, 1, 2, 5]),
        ("0.1 0.2 0.30000000000000004 0.4", [0, 1, 2, 3]),
        ("1700000000.933 1700000000.9667 1700000001.0 1700000001.03", [0, 1, 2, 3]),
        ("1.8 1.9 1.10 1.11", [8, 9, 10, 11]),
        ("1.3 1.6 1.9 1.12", [3, 6, 9, 12]),
        ("2024.1.9 2024.1.11", [9, 11]),
        ("7.25 7.50 7.75", [25, 50, 75]),
    ],
)
def test_decimals_in_names_are_times_unless_they_count(stems, numbers):
    assert list(number_frames("take", sorted(stems.split())).items()) == list(zip(stems.split(), numbers, strict=True))


def test_recordings_must_have_their_columns_in_one_order(tmp_path):
    def label(name, text):
        put(tmp_path / name / "1.jpg", b"")
        put(tmp_path / name / "keys.csv", text.encode())

    label("a", "frame,left,right\n1.jpg,1,0\n")
    label("b", "Left,Right,file\n1,0,1.jpg\n")
    assert listing(tmp_path, Sequences).ids == {"1,0": 0}
    label("c", "frame,right,left\n1.jpg,0,1\n")
    with pytest.raises(ShardsmithError, match=r"has the columns left, right, but .*c/keys.csv has right, left"):
        listing(tmp_path, Sequences)


def test_cvats_only_list_is_train(tmp_path):
    for name in ("JPEGImages/a.jpg", "SegmentationClass/a.png", "ImageSets/Segmentation/default.txt"):
        put(tmp_path / name, b"a")
    assert listing(tmp_path, Segmentation).splits == {"train": 1}
