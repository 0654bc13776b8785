"""Lists the layouts that `detection` reads."""

from typing import Any

from shardsmith.core.unread import kind_of_data
from shardsmith.errors import UsageError
from shardsmith.formats import recognising
from shardsmith.formats.yolo_config import YAML
from shardsmith.sources.boxes import yolo_splits
from shardsmith.sources.boxes.annotated import AnnotatedImages
from shardsmith.sources.boxes.box_tables import BoxTable
from shardsmith.sources.boxes.coco import Coco
from shardsmith.sources.boxes.cvat import Cvat
from shardsmith.sources.boxes.download import DownloadInput, download_of, spread
from shardsmith.sources.boxes.labelme import LabelMe
from shardsmith.sources.boxes.object_fields import JsonBoxes, ParquetBoxes
from shardsmith.sources.boxes.voc import Voc
from shardsmith.sources.boxes.yolo import Yolo
from shardsmith.sources.layouts import Amender, Fit, Recognised
from shardsmith.trees import Input, Tree

# Of several formats in one input, the first is read.
LAYOUTS: tuple[type[AnnotatedImages], ...] = (Voc, Yolo, Cvat, JsonBoxes, Coco, LabelMe, BoxTable, ParquetBoxes)


class _NoAnnotations(AnnotatedImages):
    """Comes last, to say in one sentence what the layouts would each say for themselves."""

    name = "none"

    def fit(self, root: Tree) -> Fit:
        download = download_of(root, self.input)
        for _, file in spread([entry for entry in download.notes(self.annotations) if kind_of_data(entry[0])]):
            if kind := recognising.foreign_format(file.name, download.start_of(file)):
                raise UsageError(recognising.refusal(file.location, kind))
        raise UsageError(
            f"{self.where} holds no annotations of COCO, VOC, YOLO, CVAT or LabelMe, and no table of boxes. Give "
            "--annotations their file or folder, or --input a folder that holds them and the images."
        )


def annotated_images(
    input: Input, input_format: str | None, annotations: str | None, side_files: Amender | None = None, **options: Any
) -> Recognised:
    path = input.path
    if path.lower().endswith(YAML) and not annotations:  # as YOLO's trainers are given a dataset
        path, annotations = yolo_splits.folder_of_dataset(path, options.get("text_encoding")), path
    download = DownloadInput(path, input.output)
    kinds: list[type[AnnotatedImages]] = [*LAYOUTS, _NoAnnotations]
    layouts = [layout(input=download, annotations=annotations, **options) for layout in kinds]
    return Recognised(download, layouts, input_format, None if annotations else side_files)
