"""A miniature ImageNet in each layout that people have."""

import io
import random
import tarfile
import zipfile
from typing import NamedTuple

import numpy as np
import scipy.io

from tests import support

TRAIN_TAR, VALIDATION_TAR = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"
SYNSET_LIST = "imagenet_2012_validation_synset_labels.txt"
DEVKIT = "ILSVRC2012_devkit_t12"
GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"


def tar_bytes(files, mode="w", format=tarfile.GNU_FORMAT):
    """`files` are contents by name, or pairs of a name or a TarInfo and its content."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode, format=format) as archive:
        for name, data in files.items() if isinstance(files, dict) else files:
            header = tarfile.TarInfo(name) if isinstance(name, str) else name
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def zip_bytes(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def write(folder, files):
    for name, data in files.items():
        support.put(folder / name, data)
    return folder


def shuffled(files):
    return dict(random.Random(0).sample(list(files.items()), len(files)))


def validation_name(number):
    return f"ILSVRC2012_val_{number:08d}.JPEG"


def box_xml(size, *objects):
    """Each object is a name, xmin, ymin, xmax and ymax."""
    item = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    head = "<filename>%s</filename><size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>{head}{''.join(item.format(*values) for values in objects)}</annotation>".encode()


class Miniature(NamedTuple):
    train: dict  # contents by name
    validation: dict  # contents by number
    labels: list  # the synset of every validation number from 1, whether its image is here or not

    def synset(self, name):
        return name[:9] if name in self.train else self.labels[int(name[15:23]) - 1]

    @property
    def flat(self):
        return {validation_name(number): data for number, data in self.validation.items()}

    def synset_list(self):
        return "".join(f"{synset}\n" for synset in self.labels).encode()

    def kaggle_table(self):
        rows = {validation_name(number)[:-5]: synset for number, synset in enumerate(self.labels, 1)}
        lines = (f"{name},{synset} 16 12 32 48 \n" for name, synset in shuffled(rows).items())
        return "".join(["ImageId,PredictionString\n", *lines]).encode()

    def devkit(self):
        """Its ids are in another order than the labels, and it lists a synset that is no class."""
        ids = {synset: number for number, synset in enumerate(sorted(set(self.labels), reverse=True), 1)}
        rows = [(number, synset, "words", "gloss", 0, []) for synset, number in ids.items()]
        rows.append((len(ids) + 1, "n00001740", "entity", "gloss", 2, [1.0, 2.0]))
        columns = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children", "children")]
        scipy.io.savemat(meta := io.BytesIO(), {"synsets": np.array(rows, columns).reshape(-1, 1)}, do_compression=True)
        truth = "".join(f"{ids[synset]}\n" for synset in self.labels).encode()
        return {f"{DEVKIT}/data/meta.mat": meta.getvalue(), f"{DEVKIT}/data/{GROUND_TRUTH}": truth}

    def class_tars(self):
        classes = {}
        for name, data in shuffled(self.train).items():
            classes.setdefault(f"{name[:9]}.tar", {})[name] = data
        return {name: tar_bytes(files) for name, files in classes.items()}

    def tars(self):
        return {
            TRAIN_TAR: tar_bytes(self.class_tars()),
            VALIDATION_TAR: tar_bytes(shuffled(self.flat)),
            f"{DEVKIT}.tar.gz": tar_bytes(self.devkit(), "w:gz"),
        }

    def train_folders(self, folder="train"):
        return {f"{folder}/{name[:9]}/{name}": data for name, data in self.train.items()}

    def folders(self):
        flat = {f"validation/{name}": data for name, data in self.flat.items()}
        return self.train_folders() | flat | {SYNSET_LIST: self.synset_list()}

    def sorted_folders(self):
        return self.train_folders() | {f"val/{self.synset(name)}/{name}": data for name, data in self.flat.items()}

    def kaggle(self):
        images = "ILSVRC/Data/CLS-LOC"
        return {
            **self.train_folders(f"{images}/train"),
            **{f"{images}/val/{name}": data for name, data in self.flat.items()},
            f"{images}/test/ILSVRC2012_test_00000001.JPEG": support.encoded(support.picture()),
            "ILSVRC/Annotations/CLS-LOC/train/n01440764/n01440764_1.xml": box_xml(
                (64, 48), ("n01440764", 0, 0, 32, 12)
            ),
            "LOC_val_solution.csv": self.kaggle_table(),
        }
