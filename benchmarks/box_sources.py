"""`detection` from each format of boxes, against `classification` on the same photos."""

import base64
import json
from collections import defaultdict
from xml.sax.saxutils import quoteattr

from benchmarks import harness
from benchmarks.detection import make_coco

_CLASSIFICATION = "`classification`"


def main():
    parser = harness.parser(__doc__)
    parser.set_defaults(repeats=1)
    parser.add_argument("--count", type=int, default=10_000, help="photos")
    parser.add_argument("--embed", action="store_true", help="copy each photo into its LabelMe file, as that tool may")
    options = parser.parse_args()
    with harness.scratch(options.scratch) as work:
        folder = make_coco(harness.source_photos(options.photos, work), work / "photos", options.count, with_voc=True)
        paths = ("--input", folder / "images", "--output", output := work / "output")
        commands = {_CLASSIFICATION: harness.shardsmith("classification", *paths)}
        for name, annotations in write_formats(folder, options.embed).items():
            commands[name] = harness.shardsmith("detection", *paths, "--annotations", annotations)
        results = harness.compare(commands, output, options.repeats)

    harness.print_machine()
    harness.print_measurements(results)
    ratios = {name: run.seconds / results[_CLASSIFICATION].seconds for name, run in list(results.items())[1:]}
    harness.print_targets(
        (f"{name}: time over `classification`'s", "at most 1.3", f"{ratio:.2f}", ratio <= 1.3)
        for name, ratio in ratios.items()
    )


def write_formats(folder, embed):
    """Writes the boxes of a COCO file in the other formats, and gives the path of each."""
    document = json.loads((folder / "instances.json").read_bytes())
    names, boxes = {item["id"]: item["name"] for item in document["categories"]}, defaultdict(list)
    for item in document["annotations"]:
        left, top, width, height = item["bbox"]
        boxes[item["image_id"]].append((names[item["category_id"]], left, top, left + width, top + height))
    images = [(item["file_name"], item["width"], item["height"], boxes[item["id"]]) for item in document["images"]]
    return {
        "COCO": folder / "instances.json",
        "VOC": folder / "xml",
        "YOLO": write_yolo(folder / "labels", images, list(names.values())),
        "CVAT": write_cvat(folder / "cvat.xml", images),
        "LabelMe": write_labelme(folder / "labelme", images, folder / "images" if embed else None),
        "Table": write_table(folder / "boxes.csv", images),
    }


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
    return folder


def write_cvat(path, images):
    lines = ["<annotations><version>1.1</version><meta/>"]
    for number, (file, width, height, boxes) in enumerate(images):
        lines.append(f'  <image id="{number}" name="{file}" width="{width}" height="{height}">')
        for name, *sides in boxes:
            corners = 'xtl="{:.2f}" ytl="{:.2f}" xbr="{:.2f}" ybr="{:.2f}"'.format(*sides)
            lines.append(f'  <box label={quoteattr(name)} source="manual" occluded="0" {corners} z_order="0">\n</box>')
        lines.append("  </image>")
    path.write_text("\n".join([*lines, "</annotations>"]))
    return path


def write_labelme(folder, images, photos):
    folder.mkdir()
    for file, width, height, boxes in images:
        shapes = [
            {"label": name, "points": [sides[:2], sides[2:]], "group_id": None, "shape_type": "rectangle", "flags": {}}
            for name, *sides in boxes
        ]
        data = photos and base64.b64encode((photos / file).read_bytes()).decode()
        fields = {"shapes": shapes, "imagePath": file, "imageData": data, "imageHeight": height, "imageWidth": width}
        (folder / file).with_suffix(".json").write_text(json.dumps(fields, indent=2))
    return folder


def write_table(path, images):
    rows = [
        "{},{},{},{},{:.0f},{:.0f},{:.0f},{:.0f}\n".format(file, width, height, *box)
        for file, width, height, boxes in images
        for box in boxes
    ]
    path.write_text("".join(["filename,width,height,class,xmin,ymin,xmax,ymax\n", *rows]))
    return path


if __name__ == "__main__":
    main()
