import shutil

import pytest

from benchmarks import planted
from tests.support import encoded, make_classes, picture, put


@pytest.fixture
def leaky(tmp_path):
    folder = tmp_path / "leaky"
    make_classes(folder / "train", each=3)
    make_classes(folder / "validation", each=1, first_seed=100)
    shutil.copy(folder / "train/ant/ant0.jpg", folder / "validation/ant/exact.jpg")
    photo = put(folder / "train/bee/large.jpg", encoded(picture(50, 375, 500)))
    put(folder / "validation/bee/near.jpg", planted.copy_of(photo.read_bytes(), "halved", 0))
    return folder
