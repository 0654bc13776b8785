"""Holds a whole listing as columns, on which a WholeStep decides. Millions of samples fit in one worker."""

from enum import IntEnum

import numpy as np

NO_SPLIT = 0
NOBODY = -1


class Role(IntEnum):
    """Says what a row is to this run. Only a candidate can be left out or given a split."""

    CANDIDATE = 0
    HELD = 1  # it is in the dataset, and stays there whatever this run does
    FOREIGN = 2  # it is in a dataset that a step compares with
    LEFT_OUT = 3
    ASIDE = 4  # it takes no part, as a record that this run replaces


# What is known of a sample before it is read. All but the first three are hashes, and 0 stands for none.
NAME = np.dtype(
    [
        ("role", "u1"),
        ("split", "u2"),
        ("key_length", "u4"),
        ("lot", "u8"),  # of its key: a fair and lasting order
        ("key_point", "u8"),  # its key's `splitting.point_of`
        ("group_point", "u8"),
        ("place", "u8"),  # of its path
        ("file", "u8"),  # of its path, size and version
        ("state", "u8"),  # of all its files and annotations; its look is kept under this
    ]
)

# What the first pass saw. It is all zero for a sample that will be rejected.
LOOK = np.dtype(
    [
        ("digest", "<u8"),  # of the image as it is stored
        ("content_point", "<u8"),  # of the image as the input has it
        ("pixels", "<u8"),
        ("bytes", "<u8"),
        ("labels", "<u8"),  # of its set of classes
        ("targets", "<u8"),
        ("marks", "<u8"),  # of its boxes or its mask
        ("kind", "<u8"),  # 0 unless the encoder takes only one
    ]
)


class Roster:
    """Has a row for each listed sample and each record to compare with, in no particular order."""

    def __init__(self, splits: list[str], names: np.ndarray) -> None:
        self.splits = splits  # what a row's split counts in: "", and then the usual order
        self.names = names  # of NAME
        self.looks = np.zeros(len(names), LOOK)
        self.copies = np.zeros(len(names), np.uint64)  # a value that copies share: near ones too, if a step sees them
        self.classes = np.zeros((0, 2), np.int64)  # a row, and the number of one of its classes
        self.was_in = np.full(len(names), NO_SPLIT, np.uint16)  # the split in which the dataset has it now
        self.kept = np.full(len(names), NOBODY)  # the copy that it was left out for
        self.disagrees_with = np.full(len(names), NOBODY)  # a copy that has other labels
        self.warnings: list[str] = []  # for the summary

    def rows(self, *roles: Role) -> np.ndarray:
        return np.flatnonzero(np.isin(self.names["role"], roles))

    def images(self, *roles: Role) -> np.ndarray:
        """Gives the rows of these roles, less those that will be rejected."""
        rows = self.rows(*roles)
        return rows[self.looks["digest"][rows] != 0]

    def leave_out(self, rows: np.ndarray, kept: np.ndarray | None = None) -> None:
        """Counts rows as skipped. A copy that is `kept` in a row's place takes over its split, unless it has one."""
        self.names["role"][rows] = Role.LEFT_OUT
        if kept is not None:
            self.kept[rows] = kept
            is_new = self.was_in[kept] == NO_SPLIT
            np.maximum.at(self.was_in, kept[is_new], self.was_in[rows[is_new]])
