import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import shardsmith
from beam_pipelines import segmentation
from shardsmith import ShardsmithError
from shardsmith.formats.colour_tables import read_colour_table
from shardsmith.images import geometry
from tests import support
from tests.pixel_support import assert_pairs, class_ids, make_pairs, palette_png, read_deeplab, read_ids, rejections
from tests.support import encoded, picture, put


def make_voc(folder, count=6, **lists):
    for name, text in lists.items():
        put(folder / f"ImageSets/Segmentation/{name}.txt", text.encode())
    return make_pairs(folder, count, "JPEGImages", "SegmentationClass")


def assert_deeplab(out, split, expected):
    found = read_deeplab(out, split)
    assert found.keys() == expected.keys()
    assert_pairs([found[name] for name in expected], list(expected.values()))


def test_voc_lists_make_the_splits(tmp_path, out):
    voc = tmp_path / "VOCdevkit/VOC2012"
    train = "\ufeffp2\r\np0.jpg\r\n\r\n/JPEGImages/p1.jpg /SegmentationClass/p1.png\r\np2\r\ngone\r\nbare\r\n"
    pairs = make_voc(voc, train=train, val="p3\np4\n", trainval="p0\np3\n", test="unseen\n")
    put(voc / "JPEGImages/bare.jpg", encoded(picture()))
    support.cli("segmentation", "--input", voc.parent, "--output", out)
    assert_deeplab(out, "train", {name: pairs[name] for name in ("p0", "p1", "p2")})
    assert_deeplab(out, "val", {name: pairs[name] for name in ("p3", "p4")})
    assert rejections(out) == {"train.txt": "repeated", "gone": "missing", "bare.jpg": "orphan"}
    assert shardsmith.read_manifest(out).parts["train"].counts.skipped == 1
    for sample in shardsmith.load(out, "validation").as_numpy_iterator():
        assert_pairs([(sample["image"], sample["mask"][..., 0])], [pairs[sample["filename"].decode()]])
    assert shardsmith.verify(out, decode=True).ok

    segmentation.run(voc, tmp_path / "both", lists="trainval")
    assert read_deeplab(tmp_path / "both", "trainval").keys() == {"p0", "p3"}


def test_without_lists_the_images_that_have_masks_are_used(tmp_path, out):
    pairs = make_voc(tmp_path / "voc", 3)
    (tmp_path / "voc/SegmentationClass/p0.png").unlink()
    (tmp_path / "voc/JPEGImages/p1.jpg").unlink()
    assert segmentation.run(tmp_path / "voc", out).counts.skipped == 1
    assert_deeplab(out, "train", {"p2": pairs["p2"]})
    assert rejections(out) == {"p1.png": "orphan"}


@pytest.mark.parametrize("layout", ["{split}/{side}", "{side}/{split}"])
def test_split_folders(tmp_path, out, layout):
    def make(split, count):
        sides = (layout.format(split=split, side=side) for side in ("images", "drawn"))
        return make_pairs(tmp_path / "in", count, *sides)

    train, val = make("train", 3), make("valid", 2)
    put(tmp_path / "in" / layout.format(split="test", side="images") / "t.jpg", encoded(picture()))
    with pytest.raises(ShardsmithError, match="--mask_folder"):
        segmentation.run(tmp_path / "in", out)
    assert segmentation.run(tmp_path / "in", out, mask_folder="drawn").counts.skipped == 1
    assert_deeplab(out, "train", train)
    assert_deeplab(out, "val", val)


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "compression"), [("ids-float", ""), ("ids-jpeg", "ZLIB")])
def test_ids_layouts_keep_list_order_and_split_by_size(tmp_path, out, layout, compression):
    pairs = make_voc(tmp_path / "voc", train="p4\np0\np3\np1\np2\n", val="p5\n")
    grey = put(tmp_path / "voc/JPEGImages/p3.jpg", encoded(picture(3)[..., 0]))
    pairs["p3"] = np.asarray(Image.open(grey).convert("RGB")), pairs["p3"][1]
    put(tmp_path / "voc/JPEGImages/p1.jpg", encoded(np.dstack([picture(1), picture(1)[..., 0]]), "PNG"))
    pairs["p1"] = picture(1), pairs["p1"][1]
    is_encoded = layout == "ids-jpeg"
    segmentation.run(tmp_path / "voc", out, layout=layout, shard_size="23kB" if is_encoded else "60kB")

    assert {name: part.records for name, part in shardsmith.read_manifest(out).parts.items()} == {"train": 5, "val": 1}
    assert list(support.shard_bytes(out)) == [*(f"train-{n}.tfrecord" for n in range(3)), "val-0.tfrecord"]
    expected = [pairs[name] for name in ("p4", "p0", "p3", "p1", "p2")]
    assert_pairs(read_ids(out, "train", is_encoded, compression), expected)
    assert_pairs(read_ids(out, "val", is_encoded, compression), [pairs["p5"]])
    loaded = shardsmith.load(out, as_supervised=True).as_numpy_iterator()
    assert_pairs([(image, mask[..., 0]) for image, mask in loaded], expected)
    assert shardsmith.verify(out, decode=True).ok


def test_ids_takes_a_shard_count_and_minds_what_its_reader_would_take(tmp_path, out):
    make_pairs(tmp_path / "in")
    segmentation.run(tmp_path / "in", out, layout="ids-float", num_shards=2)
    assert list(support.shard_bytes(out)) == ["train-0.tfrecord", "train-1.tfrecord"]
    put(out / "train-0.tfrecord.idx", b"")
    with pytest.raises(ShardsmithError, match="did not write it"):
        segmentation.run(tmp_path / "in", out, layout="ids-float", num_shards=2)


def test_a_name_that_ids_would_take_for_another_split_is_pointed_out(tmp_path, out, caplog):
    make_voc(tmp_path / "voc", 1, trainval="p0")
    segmentation.run(tmp_path / "voc", out, layout="ids-float")
    assert "trainval for train and val" in caplog.text


def test_every_kind_of_mask_gives_its_ids_or_a_reason(tmp_path, out):
    ids, folder = class_ids(0), tmp_path / "in"
    few = ids % 4
    good = {
        "palette": (palette_png(ids, transparency=0), ids),
        "two_bits": (palette_png(few, bits=2), few),
        "grey": (encoded(ids, "PNG"), ids),
        "alpha": (encoded(np.dstack([ids, few]), "PNG"), ids),
        "one_bit": (encoded(ids > 9, "PNG"), ids > 9),
        "deep": (encoded(ids.astype(np.uint16), "PNG"), ids),
        "tiff": (encoded(ids, "TIFF"), ids),
    }
    bad = {
        "rgb": (encoded(np.dstack([ids, few, ids]), "PNG"), "rgb_mask"),
        "jpeg": (encoded(ids), "lossy_mask"),
        "small": (encoded(ids[1:], "PNG"), "shape_mismatch"),
        "many": (encoded(ids.astype(np.uint16) * 2, "PNG"), "unsupported"),
        "cut": (palette_png(ids)[:-30], "truncated"),
    }
    for name, (data, _) in (good | bad).items():
        put(folder / f"images/{name}.bmp", encoded(picture(), "BMP"))
        put(folder / f"masks/{name}.png", data)
    segmentation.run(folder, out)
    assert_deeplab(out, "train", {name: (picture(), expected) for name, (_, expected) in good.items()})
    assert rejections(out) == {f"{name}.png": reason for name, (_, reason) in bad.items()}
    segmentation.run(folder, tmp_path / "wide", layout="ids-float")
    assert max(mask.max() for _, mask in read_ids(tmp_path / "wide")) == 510


@pytest.mark.slow
def test_rgb_masks_need_a_colour_table_and_a_new_table_is_noticed(tmp_path, out):
    folder, ids = tmp_path / "in", class_ids(0)
    voc = {0: (0, 0, 0), 9: (192, 0, 0), 15: (192, 128, 128), 18: (0, 192, 0), 255: (224, 224, 192)}
    put(folder / "images/a.png", encoded(picture(), "PNG"))
    put(folder / "masks/a.png", encoded(np.array([[voc[label] for label in row] for row in ids], np.uint8), "PNG"))
    with pytest.raises(ShardsmithError, match="needs a colour table: give --colour_table"):
        segmentation.run(folder, out)
    segmentation.run(folder, out, colour_table="voc")
    assert_deeplab(out, "train", {"a": (picture(), ids)})

    rows = [f"class{label},{r},{g},{b}\n" for label, (r, g, b) in voc.items()]
    table = put(tmp_path / "colours.csv", "".join(["name,r,g,b\n", *rows]).encode())
    segmentation.run(folder, out, colour_table=table)
    assert_deeplab(out, "train", {"a": (picture(), np.searchsorted(list(voc), ids))})
    table.write_text("".join(rows[:-1]))
    with pytest.raises(ShardsmithError, match="colour 224,224,192 at"):
        segmentation.run(folder, out, colour_table=table)


@pytest.mark.parametrize(
    "text",
    [
        "id,r,g,b\n0,0,0,0\n1,128,64,2\n",
        "Blue;Green;Red;Class ID;Name\r\n2;64;128;1;road\r\n0;0;0;0;void\r\n",
        "0,0,0\n128,64,2\n",
        "0.000e+00 0.000e+00 0.000e+00\n1.280e+02 6.400e+01 2.000e+00\n",
        "1,128,64,2\n0,0,0,0\n",
        "0 0 0 void\n128 64 2 road\n",
        "0 0 0\tvoid\n128 64 2\troad\n",
        "label,color\n1,#804002\n0,#000000\n",
        'class,rgb\nvoid,"(0, 0, 0)"\nroad,"(128, 64, 2)"\n',
    ],
)
def test_colour_tables_as_people_write_them(tmp_path, text):
    table = read_colour_table(str(put(tmp_path / "table.csv", text.encode())))
    assert np.frombuffer(table, "<u4").tolist() == [0, 0, 0x804002, 1]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("id,r,g,b\n0,0,0,256\n", "Line 2"),
        ("id,r,g,b\n0,0,0,0\n1,0.5,0,0\n", "Line 3"),
        ("id,r,g,b\n0,1,2,3\n1,1,2,3\n", "has id 0 already"),
        ("0,0,0,255\n128,64,2,255\n", "Add a header"),
        ("id,r,g,b\n", "no colour"),
        ("road\nsky\n", "Line 1"),
    ],
)
def test_bad_colour_tables_are_explained(tmp_path, text, complaint):
    with pytest.raises(ShardsmithError, match=complaint):
        read_colour_table(str(put(tmp_path / "table.csv", text.encode())))


def test_masks_follow_their_images_orientation(tmp_path, out):
    folder, expected = tmp_path / "in", {}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        ids = class_ids(orientation)
        image = put(folder / f"images/{orientation}.png", encoded(np.dstack([ids] * 3), "PNG", exif=exif))
        upright = np.asarray(ImageOps.exif_transpose(Image.open(image)))
        # The last two are a mask with the same tag, and one drawn on the upright image.
        mask = {7: palette_png(ids, exif=exif), 8: palette_png(upright[..., 0])}.get(orientation, palette_png(ids))
        put(folder / f"masks/{orientation}.png", mask)
        expected[str(orientation)] = upright, upright[..., 0]
    segmentation.run(folder, out)
    assert_deeplab(out, "train", expected)
    segmentation.run(folder, out, exif="ignore", overwrite=True)
    assert_pairs([read_deeplab(out)["6"]], [(np.dstack([class_ids(6)] * 3), class_ids(6))])
    assert rejections(out) == {"8.png": "shape_mismatch"}


@pytest.mark.parametrize(("settings", "columns"), [({"max_side": 16}, slice(None)), ({"size": 12}, slice(2, 14))])
def test_masks_are_cropped_and_resized_with_their_images(tmp_path, out, settings, columns):
    ids = class_ids(0)
    put(tmp_path / "in/images/a.png", encoded(np.dstack([ids] * 3), "PNG"))
    put(tmp_path / "in/masks/a_mask.png", palette_png(ids))
    segmentation.run(tmp_path / "in", out, **settings)
    small = ids[::4, ::4][:, columns]
    assert_deeplab(out, "train", {"a": (np.dstack([small] * 3), small)})


@pytest.mark.parametrize("size", [(7, 31), (50, 101)])
def test_nearest_neighbour_samples_pixel_centres(size):
    values = np.arange(23 * 37, dtype=np.uint16).reshape(23, 37)
    expected = cv2.resize(values, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    np.testing.assert_array_equal(geometry.resize_nearest(values, size), expected)


def test_wrong_usage(tmp_path, out, images):
    make_voc(tmp_path / "voc", 1, train="p0")
    with pytest.raises(ShardsmithError, match="not voc, as it has no JPEGImages/"):
        segmentation.run(images, out)
    with pytest.raises(ShardsmithError, match=r"no train_aug\.txt\. Its lists: train"):
        segmentation.run(tmp_path / "voc", out, lists="train_aug")
    with pytest.raises(ShardsmithError, match="too few samples"):
        segmentation.run(tmp_path / "voc", out, splits="train=0.5,val=0.5")


@pytest.mark.slow
def test_real_voc(real_data, tmp_path):
    voc = real_data / "voc"
    pair = [np.asarray(Image.open(next(voc.glob(f"{side}*/2007_000129.[jp]*")))) for side in ("JPEG", "Segm")]
    for layout in ("deeplab", "ids-float", "ids-jpeg"):
        assert segmentation.run(voc, tmp_path / layout, layout=layout).counts.skipped == 19
    assert_deeplab(tmp_path / "deeplab", "train", {"2007_000129": pair})
    assert_pairs(read_ids(tmp_path / "ids-float"), [pair])
    assert_pairs(read_ids(tmp_path / "ids-jpeg", is_encoded=True, compression="ZLIB"), [pair])


def test_pngsuite_as_masks(real_data, tmp_path, out):
    expected = {}
    for name in ("basi3p01", "basn3p04", "basn3p08", "tbbn3p08", "basn0g01", "basn0g02", "basi0g04", "basn0g08"):
        path = real_data / "pngsuite" / f"{name}.png"
        put(tmp_path / "in/images" / path.name, encoded(picture(0, 32, 32), "PNG"))
        put(tmp_path / "in/masks" / path.name, path.read_bytes())
        grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) >> 8 - int(name[-1])
        expected[name] = picture(0, 32, 32), np.asarray(Image.open(path)) if "3p" in name else grey
    segmentation.run(tmp_path / "in", out, mask_values="ids")
    assert_deeplab(out, "train", expected)
