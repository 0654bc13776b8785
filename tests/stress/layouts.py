"""A tiny input in each layout that `tests.every_job` lacks. Like its makers, each returns the flags that it needs."""

import functools
import json

from beam_pipelines import cli
from tests import detection_support as boxes
from tests import mini_imagenet, raster_support, recordings
from tests.detection_support import write_files
from tests.sources import test_box_formats, test_parquet_images
from tests.stress.runs import Run
from tests.support import encoded, picture
from tests.web_server import Reply, WebServer

_CLASSES = ("ant", "bee")


def _photos(count, seed):
    """Yields a number, a class and a JPEG for each."""
    return ((number, _CLASSES[number % 2], encoded(picture(seed + number))) for number in range(count))


def _split(number):
    return "val" if number < 2 else "train"


def _mask(seed):
    return encoded(picture(seed)[..., 0] // 64, "PNG")


def _maker(files_of, *flags):
    """Turns a function that gives files by name into a maker."""

    def make(folder, count, seed):
        write_files(folder, files_of(count, seed))
        return list(flags)

    return make


def named(pattern):
    """Makes photos whose names follow a pattern of {number}, {label} and {split}."""

    def files_of(count, seed):
        photos = _photos(count, seed)
        return {pattern.format(number=n, label=label, split=_split(n)): data for n, label, data in photos}

    return _maker(files_of)


def _in_classes(count, seed):
    return {f"{label}/{number}.jpg": data for number, label, data in _photos(count, seed)}


class_folders = _maker(_in_classes)
tar = _maker(lambda *size: {"a.tar": mini_imagenet.tar_bytes(_in_classes(*size))}, "--input={input}/a.tar")
zipped = _maker(lambda *size: {"a.zip": mini_imagenet.zip_bytes(_in_classes(*size))}, "--input={input}/a.zip")


@_maker
def with_copies(count, seed):
    """Has an exact copy, a near copy, a copy in another class and a damaged file."""
    files = _in_classes(count, seed)
    near = encoded(picture(seed + 2), quality=60)
    extra = {"ant/same.jpg": files["ant/0.jpg"], "ant/near.jpg": near, "ant/other.jpg": files["bee/1.jpg"]}
    return files | extra | {"bee/broken.jpg": b"broken"}


def with_table(name, *flags):
    def files_of(count, seed):
        rows = [f"images/{n}.jpg,{label},{seed + n},{n / 4},site{n % 3}" for n, label, _ in _photos(count, seed)]
        images = {f"images/{number}.jpg": data for number, _, data in _photos(count, seed)}
        return images | {name: "\n".join(["file_name,label,age,price,site", *rows])}

    return _maker(files_of, *flags)


@_maker
def with_split_lists(count, seed):
    lists = {"meta/train.txt": "", "meta/test.txt": ""}
    for number, label, _ in _photos(count, seed):
        lists["meta/test.txt" if number < 2 else "meta/train.txt"] += f"{label}/{number}\n"
    return {f"images/{name}": data for name, data in _in_classes(count, seed).items()} | lists


@functools.cache
def _web_server():
    """It serves until the campaign ends."""
    return WebServer().__enter__()


def urls(folder, count, seed):
    """Has a dead link too."""
    server, rows = _web_server(), ["url,label"]
    for number, label, data in _photos(count, seed):
        server.pages[path := f"/{seed}/{number}.jpg"] = Reply(body=data)
        rows.append(f"{server.address}{path},{label}")
    write_files(folder, {"list.csv": "\n".join([*rows, f"{server.address}/dead.jpg,ant"])})
    return ["--input={input}/list.csv", "--allow_private_hosts"]


@_maker
def captions(count, seed):
    images = {f"{number}.jpg": data for number, _, data in _photos(count, seed)}
    return images | {f"{number}.txt": f"picture {seed + number}" for number in range(count)}


def parquet(folder, count, seed):
    images = [{"bytes": data, "path": f"{number}.jpg"} for number, _, data in _photos(count, seed)]
    labels = [number % 2 for number in range(count)]
    test_parquet_images.write(folder / test_parquet_images.TRAIN, {"label": _CLASSES}, image=images, label=labels)
    return []


@_maker
def webdataset(count, seed):
    tars = [{}, {}]
    for number, _, data in _photos(count, seed):
        tars[number % 2] |= {f"{number}.cls": b"%d" % (number % 3), f"{number}.jpg": data}
    return {f"train-{number:03}.tar": mini_imagenet.tar_bytes(members) for number, members in enumerate(tars)}


@_maker
def bands(count, seed):
    deep = (raster_support.tiff(raster_support.values("uint16", 5, seed + number)) for number in range(count))
    return {f"{_CLASSES[number % 2]}/{number}.tif": data for number, data in enumerate(deep)}


@_maker
def imagenet_tars(count, seed):
    synsets = ["n01440764", "n01443537"]
    train = {f"{synsets[number % 2]}_{number}.JPEG": data for number, _, data in _photos(count - 2, seed)}
    validation = {number + 1: data for number, _, data in _photos(2, seed + count)}
    return mini_imagenet.Miniature(train, validation, synsets).tars()


def coco_outlines(folder, count, seed):
    more = {"segmentation": [[8, 12, 40, 12, 20, 36]], "keypoints": [16, 12, 2, 32, 36, 1]}
    boxes.write_coco(
        folder,
        [boxes.image_entry(number) for number in range(count)],
        [boxes.annotation(number, number, **more) for number in range(count)],
        [{"id": 1, "name": "cat", "keypoints": ["nose", "tail"]}],
        {f"{number}.jpg": data for number, _, data in _photos(count, seed)},
    )
    return []


def _annotated(image, annotation=None, text_of=None, whole_of=lambda count: {}):
    """Makes photos with a file for each, or with files for them all."""

    def files_of(count, seed):
        files = whole_of(count)
        for number, label, data in _photos(count, seed):
            files[image.format(number=number, split=_split(number))] = data
            if annotation:
                files[annotation.format(number=number, split=_split(number))] = text_of(number, label)
        return files

    return _maker(files_of)


def _cvat_file(count):
    shape = test_box_formats.CVAT_BOX.format("")
    images = "".join(f'<image id="{n}" name="{n}.jpg" width="64" height="48">{shape}</image>' for n in range(count))
    labels = "<meta><job><labels><label><name>cat</name></label></labels></job></meta>"
    return {"annotations.xml": f"<annotations>{labels}{images}</annotations>"}


def _box_table(count):
    rows = (f"{number}.jpg,{_CLASSES[number % 2]},8,12,40,36" for number in range(count))
    return {"boxes.csv": "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows])}


def _labelme_file(number, label):
    shape = test_box_formats.drawn("rectangle", [8, 12], [40, 36], label=label)
    return test_box_formats.labelme(shape, path=f"{number}.jpg")


voc = _annotated(
    "JPEGImages/{number}.jpg", "Annotations/{number}.xml", lambda _, label: boxes.voc_xml(boxes.voc_object(label))
)
yolo = _annotated(
    "images/{split}/{number}.jpg",
    "labels/{split}/{number}.txt",
    lambda *_: boxes.YOLO_LINE,
    lambda _: {"data.yaml": json.dumps({"names": _CLASSES})},
)
cvat = _annotated("images/{number}.jpg", whole_of=_cvat_file)
labelme = _annotated("{number}.jpg", "{number}.json", _labelme_file)
box_table = _annotated("{number}.jpg", whole_of=_box_table)


def with_masks(image, mask):
    return _annotated(image, mask, lambda number, _: _mask(number))


def videos(folder, count, seed):
    for name in ("monday", "tuesday"):
        frames = count + seed % 3
        recordings.write_video(folder / f"{name}.mp4", frames)
        recordings.write_labels(folder / f"{name}.csv", range(frames))
    return []


def with_lists(folder, count, seed):
    class_folders(folder / "images", count, seed)
    write_files(folder, {"images/cat/0.jpg": boxes.JPEG, "classes.txt": "bee\nant", "exclude.txt": "ant/0.jpg"})
    return ["--input={input}/images", "--classes={input}/classes.txt", "--exclude={input}/exclude.txt"]


def with_another_dataset(folder, count, seed):
    """The other dataset holds two of the images."""
    class_folders(folder / "images", count, seed)
    class_folders(folder / "few", 2, seed)
    Run(cli.main, ["classification", f"--input={folder}/few", f"--output={folder}/other"]).succeed()
    return ["--input={input}/images", "--exclude_like={input}/other"]
