"""Shows the counts, features and chosen records of TFRecord files, whoever wrote them."""

import argparse
import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from beam_pipelines.command.arguments import Parser
from shardsmith import storage
from shardsmith.common.text import counted, format_bytes, printable
from shardsmith.errors import UsageError

logger = logging.getLogger(__name__)

_VALUES_SHOWN = 8
_FILES_SHOWN = 5
_LONGEST_TEXT = 100


def main(words: Sequence[str]) -> int:
    parser = Parser("inspect", description=__doc__)
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a dataset, a folder, files or a glob; local or in a bucket"
    )
    parser.add_argument(
        "--records", type=_spans, metavar="0,5,10-12", help="the records to show, counted from 0, or none (default: 0)"
    )
    parser.add_argument("--split", help="only this split of a dataset")
    parser.add_argument("--save_images", metavar="FOLDER", help="save the images of the records shown")
    parser.add_switch("--json", default=False, help="print one JSON document")
    options = parser.parse_args(words)

    from shardsmith.readers import inspecting

    chosen = [range(1)] if options.records is None else options.records
    image_folder = None if options.save_images is None else storage.normalize(options.save_images)
    parts = inspecting.inspect(options.paths, inspecting.RecordsToShow(chosen, image_folder), options.split)
    problems = [problem for part in parts for problem in part["problems"]]
    total = max((part["records"] for part in parts), default=0)
    if not problems and (beyond := [span.start for span in options.records or () if span.start >= total]):
        raise UsageError(f"There is no record {beyond[0]:,}: there are {total:,}, counted from 0.")

    if options.json:
        print(json.dumps({"parts": parts}, indent=1, allow_nan=False))
    else:
        print("\n\n".join("\n".join(map(_one_line, _lines(part))) for part in parts))
    if image_folder and not any(record["saved"] for part in parts for record in part["shown"]):
        logger.warning("The records shown hold no image file and no pixels of a stated shape, so nothing was saved.")
    for problem in problems:
        logger.error("%s. Nothing after it in that file was read.", problem)
    return 1 if problems else 0


def _spans(text: str) -> list[range]:
    spans = []
    for item in [] if text == "none" else text.split(","):
        found = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", item)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise argparse.ArgumentTypeError(f"expected numbers and ranges such as 0,5,10-12, not {text!r}")
        spans.append(span)
    return spans


def _one_line(text: str) -> str:
    escaped = printable(text).replace("\n", "\\n").replace("\t", "\\t")
    return escaped.encode(errors="backslashreplace").decode().rstrip()


def _listed(items: Sequence[str], total: int) -> str:
    shown = items[:_VALUES_SHOWN]
    return ", ".join(shown) + (f", ... ({total:,} in all)" if total > len(shown) else "")


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [min(48, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))


def _lines(part: Mapping[str, Any]) -> Iterator[str]:
    files = part["files"]
    compressions = sorted({file["compression"].replace("none", "uncompressed") for file in files})
    title = f"{part['name']} ({part['job']}): " if "name" in part else ""
    totals = f"{counted(part['records'], 'record')} in {counted(len(files), 'file')}"
    yield title + ", ".join([totals, format_bytes(part["bytes"]), *compressions])
    yield from _table(
        [(counted(f["records"], "record"), format_bytes(f["bytes"]), f["path"]) for f in files[:_FILES_SHOWN]]
    )
    if len(files) > _FILES_SHOWN:
        yield f"  and {len(files) - _FILES_SHOWN:,} more"
    if classes := part.get("classes"):
        yield ""
        yield "Classes: " + _listed([f"{label} {name}" for name, label in classes.items()], len(classes))
    if "schema" in part:
        yield from ("", "Fields, as load and open give them:")
        yield from _table([_field_row(name, field) for name, field in part["schema"]["fields"].items()])
    if part["surveyed"]:
        kinds = " and ".join(f"{count:,} {kind}" for kind, count in part["kinds"].items())
        scope = "all records" if part["surveyed"] == part["records"] else "the first records"
        yield from ("", f"Features in {scope} ({kinds}):")
        yield from _table([_feature_row(key, seen, part["surveyed"]) for key, seen in part["features"].items()])
    for record in part["shown"]:
        place = f"number {record['position_in_file']} of {record['file'].rpartition('/')[2]}"
        yield from ("", f"Record {record['position']} ({place}; {record['kind']}, {format_bytes(record['bytes'])}):")
        yield from _table([(key, _values(feature)) for key, feature in record["features"].items()])
        yield from (f"  saved {path}" for path in record["saved"])


def _field_row(name: str, field: Mapping[str, Any]) -> tuple[str, ...]:
    shape = ", ".join(str(size) if isinstance(size, int) else "?" for size in field["shape"])
    return name, field["dtype"] + (f" [{shape}]" if shape else ""), f"from {field['key']}"


def _feature_row(key: str, seen: Mapping[str, Any], surveyed: int) -> tuple[str, ...]:
    count = counted(seen["most"], "value")
    notes = [" or ".join(seen["contents"]), "a sequence" if seen["sequence"] else ""]
    notes.append(f"only in {seen['records']:,} of {surveyed:,}" if seen["records"] < surveyed else "")
    spread = count if seen["fewest"] == seen["most"] else f"{seen['fewest']:,} to {count}"
    return key, " or ".join(seen["types"]) or "empty", spread, "; ".join(filter(None, notes))


def _values(feature: Mapping[str, Any]) -> str:
    text = _listed([_value(value) for value in feature["values"][:_VALUES_SHOWN]], feature["count"])
    steps = f" over {counted(feature['steps'], 'step')}" if "steps" in feature else ""
    return (text if feature["count"] == 1 else f"[{text}]") + steps


def _value(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value[:_LONGEST_TEXT], ensure_ascii=False) + ("..." if len(value) > _LONGEST_TEXT else "")
    if not isinstance(value, dict):
        return str(value)
    if value["content"] == "tensor":
        first = ", ".join(map(_value, value["first"][:4]))
        return f"<{value['dtype']} tensor {value['shape']}: {first}{', ...' if len(value['first']) > 4 else ''}>"
    if value["content"] == "binary":
        return f"<{format_bytes(value['bytes'])}: {value['first']}{'...' if value['bytes'] > 16 else ''}>"
    return f"<{value['content']}, {value['width']} wide, {value['height']} high, {format_bytes(value['bytes'])}>"
