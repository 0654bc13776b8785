"""Spells out a record's fields, and searches a column. Only the records hold columns, so a search reads them all."""

import math
import operator
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardsmith.dataset.manifest import Part
from shardsmith.errors import ShardsmithError
from shardsmith.readers import describing, numpy_records
from shardsmith.readers.shaping import Shaping
from shardsmith.schema import FeatureType
from shardsmith.viewer.catalog import Catalog

_MOST_VALUES = 16  # of an array of numbers
_IS_MISSING = "_is_missing"
_SECONDS_A_STEP = 0.5
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


def columns_of(part: Part) -> list[str]:
    """Names the fields that can be searched. The page has other filters for names and classes."""
    plain = (FeatureType.SCALAR, FeatureType.TEXT, *([] if part.classes else [FeatureType.CLASS_LABEL]))
    names = (name for name in part.schema.names(*plain) if part.schema.fields[name].encoding != "absence")
    return [name for name in names if name not in ("filename", "class_name", "class_names")]


def text_of(sample: Mapping[str, Any], name: str) -> str:
    """Gives a field's value in words, or "" if it is missing."""
    return "" if sample.get(name + _IS_MISSING) else _spelled(sample[name])


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        kind = describing.content(value)
        return value.decode() if kind == "text" else f"{kind}, {len(value):,} bytes"
    if not isinstance(value, np.ndarray):
        return str(value) if value == value else ""  # NaN is missing
    if value.dtype.hasobject or (value.ndim == 1 and value.size <= _MOST_VALUES):
        return ", ".join(map(_spelled, value.flat))
    return f"{value.dtype} of shape {value.shape}"


class ColumnSearch:
    """Reads one column a step at a time, so that the page can show what has been found so far, or lose interest."""

    def __init__(self, catalog: Catalog, name: str) -> None:
        self.name = name
        self.texts: list[str] = []  # of the first rows
        self._catalog = catalog
        self._unread = self._read()
        self._lock = threading.Lock()

    def matching(self, condition: str) -> np.ndarray:
        """Reads on for a moment, and says which rows are known to meet the condition."""
        fields = (part.schema.fields.get(self.name) for part in self._catalog.contents.parts)
        meets = _test(condition, is_text=any(field and field.dtype == "string" for field in fields))
        found, deadline = np.zeros(len(self._catalog), bool), time.monotonic() + _SECONDS_A_STEP
        with self._lock:
            try:
                for text in self._unread:
                    self.texts.append(text)
                    if time.monotonic() > deadline:
                        break
            except ShardsmithError:  # that ends the reading, so the next search starts again
                self.texts, self._unread = [], self._read()
                raise
            verdicts = {text: meets(text) for text in set(self.texts)}
            found[: len(self.texts)] = [verdicts[text] for text in self.texts]
        return found

    def _read(self) -> Iterator[str]:
        for part in self._catalog.contents.parts:
            if self.name not in columns_of(part):
                yield from [""] * part.records
                continue
            fields = {
                name: each for name, each in part.schema.fields.items() if name.removesuffix(_IS_MISSING) == self.name
            }
            decode = numpy_records.decoder(replace(part.schema, fields=fields), Shaping())
            for payload in self._catalog.read_part(part):
                try:
                    yield text_of(decode(payload), self.name)
                except ValueError:  # its card says what is wrong with it
                    yield ""


def _test(condition: str, is_text: bool) -> Callable[[str], bool]:
    """Reads `>= 3`, `3..5`, `= exactly this`, or some of a text. A lone `=` finds the missing values."""
    sign, wanted = re.findall(r"(<=|>=|<|>|=|)\s*(.*)", condition.strip().casefold())[0]
    if is_text and sign in _COMPARISONS:  # as suits dates
        return lambda text: bool(text) and _COMPARISONS[sign](text.casefold(), wanted)
    if is_text or (sign, wanted) == ("=", ""):
        return lambda text: wanted == text.casefold() if sign else wanted in text.casefold()
    low, dots, high = wanted.partition("..")
    least, most = _number(low), _number(high if dots else low)
    if math.isnan(least + most):
        raise ShardsmithError("This column holds numbers. Write one such as 3, > 3 or 3..5, or = for a missing one.")
    if sign in _COMPARISONS:
        return lambda text: _COMPARISONS[sign](_number(text), least)
    return lambda text: least <= _number(text) <= most


def _number(text: str) -> float:
    """Keeps an integer whole, as an id may have more digits than a float. What is no number meets no comparison."""
    try:
        return int(text) if text.strip("- ").isdecimal() else float({"true": 1, "false": 0}.get(text.lower(), text))
    except ValueError:
        return math.nan
