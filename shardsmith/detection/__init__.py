"""Object annotations in COCO and VOC form, and the records of the Object Detection API."""
