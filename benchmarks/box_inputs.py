"""Writes the same random boxes in each format that `detection` reads."""

import json
import os
import random
from collections import defaultdict
from xml.sax.saxutils import quoteattr

from PIL import Image

from shardsmith.ssd.classes import COCO

FORMATS = {
    "COCO": "instances.json",
    "VOC": "xml",
    "YOLO": "labels",
    "CVAT": "cvat.xml",
    "LabelMe": "labelme",
    "A table": "boxes.csv",
}
_OBJECTS_PER_IMAGE, _POLYGON_BYTES = 860_001 / 118_287, 385  # as in COCO's train2017


def write(photos, folder, count):
    """Links to the photos from `images`, and writes FORMATS beside that."""
    make_coco(photos, folder, count)
    document = json.loads((folder / FORMATS["COCO"]).read_bytes())
    names, boxes = {item["id"]: item["name"] for item in document["categories"]}, defaultdict(list)
    for item in document["annotations"]:
        left, top, width, height = item["bbox"]
        boxes[item["image_id"]].append((names[item["category_id"]], left, top, left + width, top + height))
    images = [(item["file_name"], item["width"], item["height"], boxes[item["id"]]) for item in document["images"]]
    write_yolo(folder / FORMATS["YOLO"], images, list(names.values()))
    write_cvat(folder / FORMATS["CVAT"], images)
    write_labelme(folder / FORMATS["LabelMe"], images)
    write_table(folder / FORMATS["A table"], images)


def make_coco(sources, folder, count):
    """Links to the photos, with random objects as many and as wordy as COCO's, in no order."""
    chance = random.Random(0)
    sizes = []
    for source in sources:
        with Image.open(source) as image:
            sizes.append(image.size)
    (folder / "images").mkdir(parents=True)
    images = []
    for number in range(count):
        os.link(sources[number % len(sources)], folder / "images" / f"{number:012d}.jpg")
        width, height = sizes[number % len(sources)]
        images.append({"id": number, "file_name": f"{number:012d}.jpg", "height": height, "width": width})
    shapes = {size: [random_shape(chance, *size) for _ in range(20_000 // len(set(sizes)) + 20)] for size in set(sizes)}
    owners = [number % count for number in range(round(count * _OBJECTS_PER_IMAGE))]
    chance.shuffle(owners)

    classes, objects = list(COCO.items()), [[] for _ in images]
    with open(folder / "instances.json", "w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for number, owner in enumerate(owners):
            (box, text), (name, label) = chance.choice(shapes[sizes[owner % len(sources)]]), chance.choice(classes)
            file.write(f'{"," * bool(number)}{{{text},"image_id": {owner},"category_id": {label},"id": {number}}}')
            objects[owner].append((name, box))
        file.write(f'], "categories": {json.dumps([{"id": label, "name": name} for name, label in classes])}}}')
    (folder / "xml").mkdir()
    for image, own in zip(images, objects, strict=True):
        (folder / "xml" / image["file_name"]).with_suffix(".xml").write_text(voc_xml(image, own))


def random_shape(chance, width, height):
    """A box, and the JSON of its fields."""
    wide, high = (round(side * chance.uniform(0.15, 0.9) ** 2, 2) for side in (width, height))
    left, top = round(chance.uniform(0, width - wide - 0.01), 2), round(chance.uniform(0, height - high - 0.01), 2)
    polygon = ""
    while len(polygon) < _POLYGON_BYTES:
        polygon += f"{left + chance.random() * wide:.2f},{top + chance.random() * high:.2f},"
    fields = f'"area": {wide * high * chance.random()},"iscrowd": 0,"bbox": [{left},{top},{wide},{high}]'
    return (left, top, left + wide, top + high), f'"segmentation": [[{polygon[:-1]}]],{fields}'


def voc_xml(image, objects):
    lines = ["<annotation><filename>{file_name}</filename>".format(**image)]
    lines.append("<size><width>{width}</width><height>{height}</height><depth>3</depth></size>".format(**image))
    for name, box in objects:
        lines.append(f"<object><name>{name}</name><pose>Left</pose><truncated>0</truncated><difficult>0</difficult>")
        sides = "<xmin>{:.0f}</xmin><ymin>{:.0f}</ymin><xmax>{:.0f}</xmax><ymax>{:.0f}</ymax>".format(*box)
        lines.append(f"<bndbox>{sides}</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def write_yolo(folder, images, names):
    folder.mkdir()
    (folder / "classes.txt").write_text("\n".join(names))
    for file, width, height, boxes in images:
        lines = [
            f"{names.index(name)} {(left + right) / 2 / width:.6f} {(top + bottom) / 2 / height:.6f} "
            f"{(right - left) / width:.6f} {(bottom - top) / height:.6f}\n"
            for name, left, top, right, bottom in boxes
        ]
        (folder / file).with_suffix(".txt").write_text("".join(lines))


def write_cvat(path, images):
    lines = ["<annotations><version>1.1</version><meta/>"]
    for number, (file, width, height, boxes) in enumerate(images):
        lines.append(f'  <image id="{number}" name="{file}" width="{width}" height="{height}">')
        for name, *sides in boxes:
            corners = 'xtl="{:.2f}" ytl="{:.2f}" xbr="{:.2f}" ybr="{:.2f}"'.format(*sides)
            lines.append(f'  <box label={quoteattr(name)} source="manual" occluded="0" {corners} z_order="0">\n</box>')
        lines.append("  </image>")
    path.write_text("\n".join([*lines, "</annotations>"]))


def write_labelme(folder, images):
    folder.mkdir()
    for file, width, height, boxes in images:
        shapes = [
            {"label": name, "points": [sides[:2], sides[2:]], "group_id": None, "shape_type": "rectangle", "flags": {}}
            for name, *sides in boxes
        ]
        fields = {"shapes": shapes, "imagePath": file, "imageData": None, "imageHeight": height, "imageWidth": width}
        (folder / file).with_suffix(".json").write_text(json.dumps(fields, indent=2))


def write_table(path, images):
    rows = [
        "{},{},{},{},{:.0f},{:.0f},{:.0f},{:.0f}\n".format(file, width, height, *box)
        for file, width, height, boxes in images
        for box in boxes
    ]
    path.write_text("".join(["filename,width,height,class,xmin,ymin,xmax,ymax\n", *rows]))
