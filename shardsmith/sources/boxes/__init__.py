"""Lists images whose objects are annotated as COCO, VOC, YOLO, CVAT, LabelMe or a table."""
