"""Images with object annotations in COCO or VOC form."""
