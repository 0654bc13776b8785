"""Tiny inputs of each kind that the manual speaks of. Each function fills the path that it is given."""

import json

import numpy as np

from beam_pipelines import classification, detection
from beam_pipelines.command.tools import demo
from shardsmith import wire
from tests import detection_support as boxes
from tests import mini_imagenet, raster_support, recordings, support
from tests.support import encoded, picture, put
from tests.web_server import Reply, WebServer

PETS = ("cat", "dog")


def jpeg(seed, side=72):
    return encoded(picture(seed, side, side))


def demo_images(path):
    """What `shardsmith demo` draws."""
    demo.draw_dataset(str(path))


def demo_records(path):
    """What the guide's first page makes of those."""
    demo_images(images := path.parent / "demo" / "images")
    classification.run(images, path, beam_args=raster_support.INLINE)


def class_folders(path, each=6):
    for number in range(each * len(PETS)):
        put(path / PETS[number % len(PETS)] / f"{number}.jpg", jpeg(number))
    return path


def untidy_folders(path):
    for number in range(200):
        put(path / PETS[number % 2] / f"{PETS[number % 2]}_{number * 7}.jpg", encoded(picture(number, 375, 500)))
    put(path / "dog" / "rex.jpg", jpeg(200)[:-300])
    put(path / "notes.txt", b"Taken in May.")


def broken_folders(path):
    for image in sorted(class_folders(path, each=25).glob("cat/*"))[:12]:
        image.write_bytes(b"")


def captioned(path):
    for image in list(class_folders(path).glob("*/*.jpg")):
        image.with_suffix(".txt").write_text(f"a {image.parent.name}")


def named_files(path):
    for number, name in enumerate(PETS):
        put(path / f"{name}_1.jpg", jpeg(number))
        put(path / f"{name}_1.txt", f"a {name}".encode())


def archive(path):
    """A zip or a tar of class folders, which lie in `photos/`."""
    files = {f"photos/{PETS[number % 2]}/{number}.jpg": jpeg(number) for number in range(4)}
    put(path, (mini_imagenet.zip_bytes if path.suffix == ".zip" else mini_imagenet.tar_bytes)(files))


def dataset(path, each=6, **settings):
    """What `classification` writes."""
    images = class_folders(path.with_name(f".{path.name}"), each)
    classification.run(images, path, beam_args=raster_support.INLINE, **settings)


def table(path):
    """It has a label and further columns, or a price if it is of houses."""
    rows = ["path,price" if path.stem == "houses" else "path,label,age,site"]
    for number in range(6):
        put(path.parent / "images" / f"{number}.jpg", jpeg(number))
        cells = f"{number}.5" if path.stem == "houses" else f"{PETS[number % 2]},{number or ''},north"
        rows.append(f"images/{number}.jpg,{cells}")
    put(path, "\n".join(rows).encode())


def tag_table(path):
    """It names the images of `table`."""
    put(path, b"path,cat,dog\nimages/0.jpg,1,1\nimages/1.jpg,0,1\n")


def box_table(path):
    """It names the images of `class_folders`."""
    rows = (f"{PETS[number % 2]}/{number}.jpg,{PETS[number % 2]},8,12,40,36\n" for number in range(12))
    put(path, "".join(["filename,class,xmin,ymin,xmax,ymax\n", *rows]).encode())


def parquet(path):
    from tests.sources.test_parquet_images import TRAIN, write

    images = [{"bytes": jpeg(number), "path": f"{number}.jpg"} for number in range(4)]
    write(path / TRAIN, {"labels": PETS}, image=images, labels=[0, 1, 0, 1])


def webdataset_tars(path):
    """`path` is the start of their names."""
    for seed, name in enumerate(f"{split}-{number:03d}" for split in ("train", "val") for number in range(16)):
        members = {"0.jpg": jpeg(seed), "0.cls": b"%d" % (seed % 2)}
        put(path.with_name(f"{path.name}-{name}.tar"), mini_imagenet.tar_bytes(members))


def many_bands(path):
    for number in range(4):
        put(path / PETS[number % 2] / f"{number}.tif", raster_support.tiff(raster_support.values("uint16", 13, number)))


def coco(path):
    point = {"keypoints": [20, 20, 2], "num_keypoints": 1, "iscrowd": 0, "area": 768}
    point["segmentation"] = [[8, 12, 40, 12, 40, 36, 8, 36]]
    document = {
        "images": [boxes.image_entry(number) for number in range(8)],
        "annotations": [boxes.annotation(number, number, **point) for number in range(8)],
        "categories": [{"id": 1, "name": "person", "keypoints": ["nose"]}],
    }
    for number in range(8):
        put(path / "train2017" / f"{number}.jpg", encoded(picture(number)))
    for kind in ("instances", "person_keypoints"):
        put(path / "annotations" / f"{kind}_train2017.json", json.dumps(document).encode())
    return path


def box_dataset(path, **settings):
    """What `detection` writes."""
    detection.run(
        coco(path.with_name(f".{path.name}")),
        path,
        splits="train=0.75,validation=0.25",
        beam_args=raster_support.INLINE,
        **settings,
    )


def yolo_zip(path):
    files = {"data.yaml": b"names: [cat]\ntrain: ../train/images\nval: ../valid/images\n"}
    for number, split in enumerate(("train", "train", "valid")):
        files[f"{split}/images/{number}.jpg"] = jpeg(number)
        files[f"{split}/labels/{number}.txt"] = boxes.YOLO_LINE.encode()
    put(path, mini_imagenet.zip_bytes(files))


def voc(path):
    """It has both boxes and masks."""
    boxes.write_voc(path, {name: boxes.voc_xml(boxes.voc_object(name)) for name in ("cat", "dog", "person")})
    for name in ("cat", "dog", "person"):
        put(path / "SegmentationClass" / f"{name}.png", encoded(picture(len(name))[..., 0] // 64, "PNG"))
    for task in ("Main", "Segmentation"):
        boxes.write_files(path / "ImageSets" / task, {"train.txt": "cat\nperson\n", "val.txt": "dog\n"})


def masked_images(path, colours=(0, 1)):
    for number in range(4):
        pixels = picture(number)
        put(path / "images" / f"{number}.png", encoded(pixels, "PNG"))
        put(path / "masks" / f"{number}.png", encoded(np.array(colours, np.uint8)[pixels[..., 0] // 128], "PNG"))


def masked_rasters(path):
    for number in range(4):
        pixels = picture(number, 600, 800)
        put(path / "images" / f"{number}.tif", raster_support.tiff(pixels[..., [0, 1, 2, 0, 1]].astype(np.uint16) * 16))
        put(path / "masks" / f"{number}.png", encoded(pixels[..., 0] // 128, "PNG"))


def colour_masked_images(path):
    masked_images(path, [(128, 64, 128), (70, 130, 180)])


def colour_table(path):
    put(path, b"id,name,r,g,b\n0,road,128,64,128\n1,sky,70,130,180\n")


def small_pngs(path):
    for number in range(3):
        put(path / f"{number}.png", encoded(picture(number + ord(path.name[0]) * 10, 64, 64), "PNG"))


def tuples(path):
    for number, key in enumerate(("amp", "phs", "img", "depth") * 2):
        plane = picture(number, 8, 8)[..., 0].astype(np.float32) / 255
        put(path / key / f"{number // 4}.tif", encoded(plane, "TIFF"))


def small_and_large(path):
    for key, side in (("lr", 24), ("hr", 96)):
        put(path / key / "0.jpg", jpeg(0, side))


def imagenet(path):
    train = {f"n0144076{number % 2}_{number}.JPEG": jpeg(number) for number in range(4)}
    download = mini_imagenet.Miniature(train, {1: jpeg(4), 2: jpeg(5)}, ["n01440761", "n01440760"])
    mini_imagenet.write(path, download.tars())


def frames(path):
    for day, first in (("monday", 0), ("tuesday", 24)):
        recordings.write_frames(path / day, range(first, first + 24))


def model(path):
    import keras

    keras.Sequential([keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D()]).save(path)


def foreign_records(path):
    def example(seed):
        return wire.example({"image": wire.bytes_feature(jpeg(seed)), "label": wire.int64_feature(seed % 2)})

    for number in range(2):
        support.write_records(path / f"train{number}.tfrec", map(example, range(number * 4, number * 4 + 4)))


def url_list(path):
    """Its server lives as long as this process."""
    server = WebServer().__enter__()
    server.pages = {f"/{seed}.jpg": Reply(body=encoded(picture(seed))) for seed in range(19)}
    rows = (f"{server.address}/{seed}.jpg,{PETS[seed % 2]}\n" for seed in range(20))
    path.write_text("url,label\n" + "".join(rows))
