"""The report's summary of image sizes."""

from types import SimpleNamespace

import numpy as np

from shardsmith.report.page import image_sizes


def summary(*sizes):
    return image_sizes(SimpleNamespace(sizes=np.array(sizes, np.int32).reshape(-1, 2)))


def test_each_image_counts_once_and_unknown_sizes_not_at_all():
    heights, widths, bars, commonest = summary((0, 0), *[(20, 100)] * 3, (40, 30), (30, 40), (50, 10), (0, 0))
    assert (heights, widths) == ([20, 30, 50], [10, 100, 100])
    assert bars == [("32 to 63", 3), ("64 to 127", 3)]
    assert [(text.split()[::2], count) for text, count in commonest[:3]] == [
        (["100", "20"], 3),
        (["40", "30"], 1),
        (["30", "40"], 1),
    ]


def test_records_without_images_have_no_summary():
    assert summary() is None and summary((0, 0)) is None
