"""What `convert` takes an input for. Each case is its files, and the jobs and flags that should be offered."""

import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_pipelines import cli, launch
from shardsmith import storage
from shardsmith.jobs.guessing import input_view
from shardsmith.jobs.guessing.deciding import decide
from shardsmith.jobs.guessing.input_view import InputView
from shardsmith.storage import braces
from tests import every_job, support

JOBS = {name: cli._job_type(name) for name in cli.JOBS}
JPEG, PNG = support.encoded(support.picture()), support.encoded(support.picture()[..., 0] // 128, "PNG")
YOLO, CAPTION = b"0 0.5 0.5 0.2 0.2\n", b"A cat on a mat"
BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
VOC = f"<annotation><object><name>cat</name>{BOX}</object></annotation>".encode()
BOX_TABLE = b"filename,xmin,ymin,xmax,ymax,class\n1.jpg,1,1,9,9,cat\n2.jpg,1,1,9,9,dog\n"
COCO = json.dumps(
    {
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": 48, "width": 64} for n in (1, 2)],
        "annotations": [{"id": n, "image_id": n, "category_id": 3, "bbox": [4, 6, 30, 20]} for n in (1, 2)],
        "categories": [{"id": 3, "name": "car"}],
    }
).encode()


def files(*patterns, **contents):
    """Gives images by names with braces, and other files by `ending=bytes`."""
    contents = {"jpg": JPEG, "JPEG": JPEG, "png": PNG} | contents
    names = (name for pattern in patterns for name in braces.expand(pattern))
    return {name: contents[name.rpartition(".")[2]] for name in names}


def tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def parquet():
    pq.write_table(pa.table({"image": [{"bytes": JPEG, "path": "a.jpg"}] * 2, "label": [0, 1]}), buffer := io.BytesIO())
    return buffer.getvalue()


def scene(seed, shift=0, light=1):
    """Gives a picture of its own for each seed, as a camera would see it a little further on or in less light."""
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 7, 3)).repeat(12, 0).repeat(12, 1)
    return support.encoded((blocks[:, shift : shift + 72] * light).astype(np.uint8))


WITHOUT = "classification --side_files=none"
CLASSES = files("cat/c{1,2}.jpg", "dog/d{1,2}.jpg")
YOLO_SET = files("images/{train,val}/{1,2}.jpg", "labels/{train,val}/{1,2}.txt", txt=YOLO)
VOC_BOXES = files("JPEGImages/{1,2}.jpg", "Annotations/{1,2}.xml", xml=VOC)
SYNSETS = files("train/n01440764/n01440764_{1,2}.JPEG", "train/n01443537/n01443537_{1,2}.JPEG")
IMAGENET = SYNSETS | files("val/ILSVRC2012_val_0000000{1,2}.JPEG") | {"synset_labels.txt": b"n01440764\nn01443537\n"}

TOLD = {
    "class folders": (CLASSES, "classification"),
    "splits and clutter": (
        files("{train,test}/{cat/c,dog/d}{1,2}.jpg") | {"README.txt": b"", "a.csv": b"x"},
        "classification",
    ),
    "classes that count their images": (files("{cat,dog}/{0..3}.jpg"), "classification"),
    "classes of scenes that count their images": (
        {f"c{kind}/{at}.jpg": scene(10 * kind + at) for kind in range(2) for at in range(8)},
        "classification",
    ),
    "classes with a note on each image": (CLASSES | files("{cat/c,dog/d}{1,2}.jpg.json", json=b"{}"), "classification"),
    "classes of faces": (files("with_mask/a{1,2}.jpg", "without_mask/b{1,2}.jpg"), "classification"),
    "a stray video": (files("{cat/c,dog/d}{1..4}.jpg") | {"cat/a.mp4": b"x"}, "classification"),
    "no labels": (files("{1..3}.jpg"), "classification"),
    "a table beside": (files("{1,2}.jpg") | {"labels.csv": b"image,label\n1.jpg,a\n2.jpg,b\n"}, "classification"),
    "a table of any name": (files("{x,y}.jpg") | {"truth.csv": b"image,label\nx.jpg,a\ny.jpg,b\n"}, "classification"),
    "metadata in splits": (
        files("{train,test}/{1,2}.jpg", "{train,test}/metadata.csv", csv=b"file_name,label\n1.jpg,a\n2.jpg,b\n"),
        "classification",
    ),
    "captions": (files("{1,2}.{jpg,txt}", txt=CAPTION), "classification --target=caption"),
    "parquet": ({"data/train-00000-of-00001.parquet": parquet()}, "classification"),
    "webdataset": (files("pets-{0,1}.tar", tar=tar(files("{1,2}.{jpg,cls}", cls=b"1"))), "classification"),
    "webdataset of captions": (
        files("pets-{0,1}.tar", tar=tar(files("{1,2}.{jpg,txt}", txt=CAPTION))),
        "classification --target=caption",
    ),
    "imagenette": (SYNSETS | files("val/n0144{0764,3537}/a.JPEG"), "classification"),
    "yolo": (YOLO_SET, "detection"),
    "yolo side by side": (files("{1,2}.{jpg,txt}", txt=YOLO), "detection"),
    "yolo of frames": (files("obj_train_data/frame_00{1,2}.{jpg,txt}", txt=YOLO), "detection"),
    "voc boxes": (VOC_BOXES, "detection"),
    "coco": (files("train2017/{1,2}.jpg") | {"annotations/instances_train2017.json": COCO}, "detection"),
    "coco's zips": (
        {
            "train2017.zip": zipped(files("train2017/{1,2}.jpg")),
            "annotations.zip": zipped({"annotations/instances_train2017.json": COCO}),
        },
        "detection",
    ),
    "a table of boxes": (files("train/{1,2}.jpg") | {"train/_annotations.csv": BOX_TABLE}, "detection"),
    "masks": (files("images/{1,2}.jpg", "masks/{1,2}.png"), "segmentation"),
    "masks called labels": (files("set/{train,val}/{images,labels}/{1,2}.png"), "segmentation"),
    "masks beside": (files("{1,2}.jpg", "{1,2}_mask.png"), "segmentation"),
    "camvid": (files("{train,val}{,_labels}/{1,2}.png"), "segmentation"),
    "cityscapes": (
        files("leftImg8bit/{train,val}/ulm/ulm_1_leftImg8bit.png", "gtFine/{train,val}/ulm/ulm_1_gtFine_labelIds.png"),
        "segmentation",
    ),
    "imagenet's tars": (
        {"ILSVRC2012_img_train.tar": tar({"n01440764.tar": tar(files("n01440764_1.JPEG"))})},
        "imagenet",
    ),
    "imagenet's folders and boxes": (IMAGENET | files("Annotations/n01440764_1.xml", xml=VOC), "imagenet"),
    "glow": (files("{train,valid}_64x64/{1,2}.png"), "glow --res=64 --write=True"),
    "tuples": (files("{train,test}/{img,depth}/{1,2}.png"), "paired --keys=depth,img"),
    "tuples with measurements": (
        files("a/{1,2}.jpg") | files("b/{1,2}.png", png=support.encoded(np.full((48, 64), 900, np.uint16), "PNG")),
        "paired --keys=a,b",
    ),
    "videos": (files("{walk,jump}/a.mp4", mp4=b"x"), "sequences"),
    "labelled frames": (files("{a,b}/{0,1}.jpg", "{a,b}/labels.csv", csv=b"0.jpg,0,1\n1.jpg,1,0\n"), "sequences"),
}
UNTOLD = {
    "boxes and masks": (VOC_BOXES | files("SegmentationClass/{1,2}.png"), ["detection", "segmentation"]),
    "boxes in class folders": (CLASSES | files("{cat/c,dog/d}{1,2}.xml", xml=VOC), ["detection", "classification"]),
    "masks by another name": (
        files("images/{1,2}.jpg", "drawn/{1,2}.png"),
        ["segmentation --mask_folder=drawn", "paired --keys=drawn,images", "classification"],
    ),
    "masks with an ending": (
        files("Original/a{7,8}.png", "Ground Truth/a{7,8}_seg.png"),
        ["paired --keys=Ground Truth,Original --pair_by=position", "classification"],
    ),
    "pairs": (files("{low,high}/{17,23}.png"), ["paired --keys=high,low", "classification"]),
    "unknown annotations": (files("images/{1,2}.jpg", "labels/{1,2}.txt", txt=b"Car 0 0 1 2 3 4"), [WITHOUT]),
    "unknown annotations of sorted images": (
        files("images/{day/d,night/n}{1,2}.jpg") | {"annotations/all.json": b'[{"d1.jpg": {"at": 1}}]'},
        [WITHOUT],
    ),
    "numbers beside": (
        files("{1,2}.{jpg,txt}", txt=b"1,2,30,40,car"),
        ["classification --target=caption", WITHOUT],
    ),
    "metadata without labels": (
        files("train/{x,y}.jpg") | {"train/metadata.csv": b"file_name,text\nx.jpg,A cat\ny.jpg,A dog\n"},
        ["classification --columns=all", "classification"],
    ),
    "frames": (
        {f"day{run}/{at}.jpg": scene(run, at) for run in range(4) for at in range(2)},
        ["sequences", "classification"],
    ),
    "pairs that count from 1": (
        {
            f"{side}/{at}.jpg": scene(at, light=light)
            for side, light in (("dim", 0.3), ("lit", 1))
            for at in range(1, 5)
        },
        ["paired --keys=dim,lit", "classification"],
    ),
    "drawings that count from 1": (
        {f"{side}/{at}.png": data for at in (1, 2) for side, data in (("scan", scene(at)), ("traced", PNG))},
        ["paired --keys=scan,traced", "classification"],
    ),
    "several sets of masks": (
        files("{east/images/e,east/masks/e,west/images/w,west/masks/w}1.png"),
        ["classification --input_format=class_folders"],
    ),
    "a folder for each sample": (files("{1..7}/{image,mask}.png"), ["classification --input_format=class_folders"]),
    "glow in two sizes": (
        files("train_{32x32,64x64}/1.png"),
        ["glow --res=32 --write=True", "glow --res=64 --write=True"],
    ),
    "nothing": ({"notes.doc": b"x"}, []),
}


def make(folder, contents):
    for name, data in contents.items():
        support.put(folder / name, data)
    return folder


def worded(candidate):
    return " ".join([candidate.job, *(f"--{name}={value}" for name, value in candidate.flags.items())])


def seen(path, **given):
    """Gives the one command that is chosen, or the list of those to choose from."""
    chosen, others = decide(InputView(str(path), "", given), JOBS)
    return worded(chosen) if chosen else [worded(each).replace(str(path), "{}") for each in others if not each.problem]


@pytest.mark.parametrize("case", [*TOLD, *UNTOLD])
def test_what_a_folder_is_taken_for(case, tmp_path):
    contents, expected = (TOLD | UNTOLD)[case]
    assert seen(make(tmp_path / "in", contents)) == expected


@pytest.mark.parametrize("pack", [tar, zipped])
@pytest.mark.parametrize("case", ["class folders", "captions", "yolo", "voc boxes", "coco", "masks", "tuples", "glow"])
def test_an_archive_is_taken_for_what_it_holds(case, pack, tmp_path):
    contents, expected = TOLD[case]
    archive = pack({f"export/{name}": data for name, data in contents.items()})
    assert seen(support.put(tmp_path / ("a.tar" if pack is tar else "a.zip"), archive)) == expected


@pytest.mark.parametrize("case", ["class folders", "yolo", "masks", "webdataset", "labelled frames"])
def test_a_bucket_is_taken_for_what_it_holds(case, bucket, tmp_path):
    contents, expected = TOLD[case]
    assert seen(support.upload(make(tmp_path, contents), f"{bucket}/in")) == expected


def test_records_are_known_by_their_content(tmp_path):
    every_job.make_input("records", tmp_path, 4)
    assert seen(tmp_path) == seen(tmp_path / "*.gz") == "records"
    (tmp_path / "train-0.tfrecord").rename(support.put(tmp_path / "odd/part", b""))
    assert seen(tmp_path / "odd") == "records"


def test_an_input_that_is_one_file(tmp_path):
    make(tmp_path, YOLO_SET | {"data.yaml": b"names: [cat]", "a.csv": b"path,label\n", "annotations/b.csv": BOX_TABLE})
    assert seen(tmp_path / "data.yaml") == "detection"
    assert seen(tmp_path / "a.csv") == "classification"
    assert seen(tmp_path / "annotations/b.csv") == [
        f"detection --input={tmp_path} --annotations={{}}",
        "classification",
    ]


@pytest.mark.parametrize(
    ("case", "given", "expected"),
    [
        ("boxes and masks", {"mask_values": "ids"}, "segmentation"),
        ("boxes and masks", {"size": "8"}, ["detection", "segmentation"]),
        ("boxes and masks", {"input_format": "voc"}, ["detection", "segmentation"]),
        ("masks by another name", {"mask_folder": "drawn"}, "segmentation"),
        ("masks", {"keys": "images,masks"}, "paired"),
        ("yolo", {"input_format": "unlabelled"}, "classification"),
        ("yolo", {"label_offset": "1"}, "detection"),
        ("captions", {"columns": "caption"}, "classification"),
        ("imagenette", {"allow_partial": True}, "imagenet --allow_partial=True"),
        ("no labels", {"every": "2"}, "sequences"),
    ],
)
def test_flags_settle_a_doubt_but_hide_no_annotations(case, given, expected, tmp_path):
    assert seen(make(tmp_path / "in", (TOLD | UNTOLD)[case][0]), **given) == expected


def test_annotations_may_lie_elsewhere(tmp_path):
    make(tmp_path, files("in/{1,2}.jpg") | {"notes.json": COCO})
    assert seen(tmp_path / "in", annotations=str(tmp_path / "notes.json")) == "detection"


def test_classes_with_the_same_file_names_are_not_taken_in_silence(tmp_path):
    make(tmp_path, TOLD["classes that count their images"][0])
    mentioned = decide(InputView(str(tmp_path), "", {}), JOBS).others
    assert list(map(worded, mentioned)) == ["sequences", "paired --keys=cat,dog"]


def test_only_some_of_many_folders_are_listed(tmp_path, monkeypatch):
    make(tmp_path, {f"class{number}/{number}_{copy}.jpg": b"" for number in range(200) for copy in range(8)})
    listed = []

    def counting(function):
        return lambda path, *more: listed.append(path) or function(path, *more)

    for name in ("list_folder", "walk"):
        monkeypatch.setattr(storage, name, counting(getattr(storage, name)))
    assert seen(tmp_path) == "classification"
    assert len(set(listed)) < 100


@pytest.mark.slow
@pytest.mark.parametrize("with_lists", [False, True])
def test_requests_to_a_bucket_do_not_grow_with_the_input(with_lists, bucket, proxy, monkeypatch):
    monkeypatch.setattr(input_view, "_MANY_FILES", 0)
    counts = []
    for classes in (60, 120):
        names = [f"images/c{kind:03}/k{kind}.jpg" for kind in range(classes)]
        lists = {"meta/test.txt": "\n".join(names[::2]).encode()} if with_lists else {}
        for name, data in (dict.fromkeys(names, JPEG) | lists).items():
            storage.write_bytes(f"{bucket}/{classes}/{name}", data)
        proxy.requests.clear()
        assert seen(f"{bucket}/{classes}") == "classification"
        counts.append(len(proxy.requests))
    assert counts[1] <= counts[0] + 5 < 60


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("coco", "detection"),
        ("annotations", "detection"),
        ("voc", ["detection", "segmentation"]),
        ("csv/tfrecorder/test_data/data.csv", "classification"),
        ("photos", "classification"),
        ("video", "sequences"),
    ],
)
def test_real_layouts(folder, expected, real_data):
    assert seen(real_data / folder) == expected


@pytest.mark.slow
@pytest.mark.parametrize("case", sorted({*TOLD, *UNTOLD} - {"nothing", "videos", "imagenet's tars"}))
def test_every_command_that_is_offered_finds_samples(case, tmp_path):
    folder = str(make(tmp_path / "in", (TOLD | UNTOLD)[case][0]))
    chosen, others = decide(InputView(folder, "", {}), JOBS)
    for candidate in (each for each in (chosen, *others) if each and not each.problem):
        job = JOBS[candidate.job](**{"input": folder, "plan": True, **candidate.flags})
        counts = launch.run_job(job, ["--direct_num_workers=1"]).counts
        assert counts.written and not counts.rejected, candidate
