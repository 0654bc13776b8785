"""The formats of boxes, each through the whole of `detection` bar the writing."""

import base64
import json

import numpy as np

from shardsmith.jobs.detection import Detection
from tests import support
from tests.detection_support import YOLO_LINE, annotation, image_entry, voc_object, voc_xml
from tests.fuzz import IMAGES, JPEG, Parser, convert, folder_of

_YAML = """train: images
nc: 2
names: &names
  0: cat
  1: "dog"
kpt_shape: [2, 3]
kpt_names:
  cat: [nose, tail]
also: *names
"""
_POSE = f"{YOLO_LINE} 0.3 0.4 2 0.5 0.6 1\n"
_CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version><meta><task><labels>
<label><name>cat</name></label><label><name>nose</name><parent>cat</parent></label></labels></task></meta>
<image id="0" name="0.jpg" subset="train" width="64" height="48">
<box label="cat" xtl="8" ytl="12" xbr="40" ybr="36" rotation="10" group_id="1"/>
<polygon label="cat" points="8,12;40,12;40,36" group_id="1"/><ellipse label="cat" cx="20" cy="20" rx="5" ry="9"/>
<mask label="cat" rle="1, 3, 2" left="2" top="3" width="3" height="2"/>
<skeleton label="cat"><points label="nose" points="9,13" occluded="1"/></skeleton>
</image></annotations>"""
_BOX_TABLE = "filename,width,height,class,xmin,ymin,xmax,ymax\n0.jpg,64,48,cat,8,12,40,36\n1.jpg,64,48,7,1.5,2,9,9\n"
_OPEN_IMAGES = """ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf
000002b66c9c498e,xclick,/m/01g317,1,0.125,0.625,0.25,0.75,0
000002b97e5471a0,xclick,/m/0284d,1,0.1,0.6,0.2,0.7,-1
"""
_DESCRIPTIONS = "/m/01g317,Person\n/m/0284d,Dairy\n"


def _detection(steps_up=1, **flags):
    return lambda path: convert(Detection(input=folder_of(path, steps_up), **flags))


def _coco():
    outlines = ([[8, 12, 40, 12, 40, 36]], {"size": [48, 64], "counts": "PP3"}, {"size": [48, 64], "counts": [7, 3065]})
    objects = [
        annotation(number, 1, segmentation=outline, area=9, iscrowd=0, keypoints=[9, 13, 2])
        for number, outline in enumerate(outlines)
    ]
    categories = [{"id": 1, "name": "cat", "keypoints": ["nose"]}]
    return json.dumps({"images": [image_entry(1, "0.jpg")], "categories": categories, "annotations": objects})


def _labelme():
    patch = base64.b64encode(support.encoded(np.full((2, 3), 255, np.uint8), "PNG")).decode()
    shapes = [
        {"label": "cat", "shape_type": "rectangle", "points": [[8, 12], [40, 36]], "group_id": 1},
        {"label": "cat", "shape_type": "polygon", "points": [[8, 12], [40, 12], [40, 36]], "group_id": 1},
        {"label": "dog", "shape_type": "circle", "points": [[20, 20], [25, 20]]},
        {"label": "dog", "shape_type": "mask", "points": [[2, 3], [4, 4]], "mask": patch},
    ]
    return json.dumps({"shapes": shapes, "imagePath": "0.jpg", "imageHeight": 48, "imageWidth": 64})


def parsers():
    voc = '<?xml version="1.0"?>' + voc_xml(voc_object(more="<difficult>0</difficult>"), filename="0.jpg")
    voc_tree = {"JPEGImages/0.jpg": JPEG, "Annotations/0.xml": voc}
    yolo = {"images/0.jpg": JPEG, "labels/0.txt": YOLO_LINE}
    open_images = {"000002b66c9c498e.jpg": JPEG, "boxes.csv": _OPEN_IMAGES, "class-descriptions.csv": _DESCRIPTIONS}
    poses = yolo | {"labels/0.txt": _POSE, "data.yaml": _YAML}
    darknet = yolo | {"obj.names": "cat\ndog\n", "train.txt": "images/0.jpg"}
    return {
        "coco": Parser("coco.json", _coco(), _detection(masks=True, keypoints=True), IMAGES),
        "voc": Parser("Annotations/0.xml", voc, _detection(2), voc_tree),
        "voc_list": Parser("ImageSets/train.txt", "0  1\r\nJPEGImages/0.jpg\n", _detection(2), voc_tree),
        "yolo_yaml": Parser("data.yaml", _YAML, _detection(keypoints=True), poses),
        "yolo_data": Parser("obj.data", "classes = 2\ntrain = train.txt\nnames = obj.names\n", _detection(), darknet),
        "yolo_lines": Parser("labels/0.txt", f"{YOLO_LINE}\n1 .1 .1 .9 .1 .9 .8\n", _detection(2, masks=True), yolo),
        "yolo_poses": Parser("labels/0.txt", 2 * _POSE, _detection(2, keypoints=True), poses),
        "cvat": Parser("annotations.xml", _CVAT, _detection(masks=True, keypoints=True), IMAGES),
        "labelme": Parser("images/0.json", _labelme(), _detection(masks=True), IMAGES),
        "box_table": Parser("images/boxes.csv", _BOX_TABLE, _detection(), IMAGES),
        "open_images": Parser("boxes.csv", _OPEN_IMAGES, _detection(), open_images),
        "open_images_names": Parser("class-descriptions.csv", _DESCRIPTIONS, _detection(), open_images),
    }
