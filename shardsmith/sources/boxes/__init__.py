"""Images with object annotations as COCO, VOC, YOLO, CVAT, LabelMe or a table."""
