"""Holds a whole listing as columns, on which a WholeStep decides. Millions of samples fit in one worker."""

from enum import IntEnum

import numpy as np

from shardsmith.common.arrays import sparse_zeros
from shardsmith.dataset import matching

NO_SPLIT = 0
NOBODY = matching.NOBODY


class Role(IntEnum):
    """Tells new samples from records that are in a dataset already. Only a candidate can be given a split."""

    CANDIDATE = 0
    HELD = 1  # it is in the dataset, and stays in its split
    FOREIGN = 2  # it is in a dataset that a step compares with
    LEFT_OUT = 3
    ASIDE = 4  # it takes no part, as a record that this run replaces


# What is known of a sample before it is read. All but the first three are hashes, and 0 stands for none.
NAME = np.dtype(
    [
        ("role", "u1"),
        ("split", "u2"),
        ("key_length", "u4"),
        ("key_point", "u8"),  # its key's `splitting.point_of`
        ("group_point", "u8"),
        ("state", "u8"),  # of all its files and annotations; its scan is kept under this
        *matching.NAMES.descr,  # its "key" is a fair and lasting order
    ]
)
# What the first pass saw. It is all zero for a sample that will be rejected.
SCAN = np.dtype(
    [
        ("digest", "<u8"),  # of the source image
        ("stored", "<u8"),  # of the image as it is stored
        ("annotated", "<u8"),  # its `matching.labels_token`
        ("content_point", "<u8"),  # of the image as the input has it
        ("pixels", "<u8"),
        ("bytes", "<u8"),
        ("labels", "<u8"),  # of its set of classes
        ("targets", "<u8"),
        ("marks", "<u8"),  # of its boxes or its mask
        ("kind", "<u8"),  # 0 unless the encoder takes only one
    ]
)


class SampleTable:
    """Has a row for each listed sample and each record to compare with, in no particular order."""

    def __init__(self, splits: list[str], names: np.ndarray, listed_splits: frozenset[str]) -> None:
        self.splits = splits  # what a row's split counts in: "", and then the usual order
        self.listed_splits = listed_splits  # that the input gives its samples; "" if it gives some none
        self.names = names  # of NAME
        self.scans = sparse_zeros(len(names), SCAN)  # an append scans few
        self.copies = np.zeros(len(names), np.uint64)  # a value that copies share: near ones too, if a step sees them
        self.classes = np.zeros((0, 2), np.int64)  # a row, and the number of one of its classes
        self.was_in = np.full(len(names), NO_SPLIT, np.uint16)  # the split in which the dataset has it now
        self.namesake_in = self.was_in.copy()  # or has another picture under its name
        self.can_go = np.zeros(len(names), bool)  # it is held, but the run can take its record out of its shard
        self.kept = np.full(len(names), NOBODY, np.int32)  # the copy that it was left out for
        self.disagrees_with = self.kept.copy()  # a copy that has other labels

    def rows(self, *roles: Role) -> np.ndarray:
        return np.flatnonzero(np.isin(self.names["role"], roles))

    def images(self, *roles: Role) -> np.ndarray:
        """Gives the rows of these roles, less those that will be rejected."""
        rows = self.rows(*roles)
        return rows[self.scans["digest"][rows] != 0]

    def leave_out(self, rows: np.ndarray, kept: np.ndarray | None = None) -> None:
        """Counts rows as skipped. A copy that is `kept` in a row's place takes over its split, unless it has one."""
        self.names["role"][rows] = Role.LEFT_OUT
        if kept is not None:
            self.kept[rows] = kept
            is_new = self.was_in[kept] == NO_SPLIT
            np.maximum.at(self.was_in, kept[is_new], self.was_in[rows[is_new]])
