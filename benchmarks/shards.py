"""Parquet files and WebDataset tars against class folders of the same photos."""

import json

from benchmarks import harness
from shardsmith.common.threads import batched

_CLASSES, _FILES = 100, 8
_FOLDERS = "Class folders"
_LARGE_GROUPS = "Parquet, one file of two row groups"


def rows_of(sources, count):
    """A few bytes after each photo's end make it unique, or Parquet's dictionary would store it once."""
    photos = [path.read_bytes() for path in sources]
    return (
        (number, photos[number % len(photos)] + b"%d" % number, number * _CLASSES // count) for number in range(count)
    )


def write_folders(rows, folder):
    for number, photo, label in rows:
        (folder / f"class_{label:04d}").mkdir(parents=True, exist_ok=True)
        (folder / f"class_{label:04d}" / f"{number:07d}.jpg").write_bytes(photo)


def write_parquet(rows, folder, count, files, group_rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = [f"class_{label:04d}" for label in range(_CLASSES)]
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    folder.mkdir()
    for index, some in enumerate(batched(rows, -(-count // files))):
        cells = [
            {"image": {"bytes": photo, "path": f"{number:07d}.jpg"}, "label": label} for number, photo, label in some
        ]
        table = pa.Table.from_batches(map(pa.RecordBatch.from_pylist, batched(cells, group_rows)))
        path = folder / f"train-{index:05d}-of-{files:05d}.parquet"
        pq.write_table(table.replace_schema_metadata(metadata), path, row_group_size=group_rows)


def write_tars(rows, folder, count):
    import webdataset

    folder.mkdir()
    with webdataset.ShardWriter(f"{folder}/train-%06d.tar", maxcount=-(-count // _FILES), verbose=0) as writer:
        for number, photo, label in rows:
            writer.write({"__key__": f"{number:07d}", "jpg": photo, "cls": label})


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=19_000, help="photos; the default comes to 2 GB")
    parser.set_defaults(repeats=1)
    options = parser.parse_args()
    count = options.count
    writers = {
        _FOLDERS: write_folders,
        "Parquet, row groups of 100": lambda rows, folder: write_parquet(rows, folder, count, _FILES, 100),
        _LARGE_GROUPS: lambda rows, folder: write_parquet(rows, folder, count, 1, -(-count // 2)),
        "WebDataset": lambda rows, folder: write_tars(rows, folder, count),
    }
    with harness.scratch(options.scratch) as work:
        sources, output, commands = harness.source_photos(options.photos, work), work / "output", {}
        for number, (name, write) in enumerate(writers.items()):
            write(rows_of(sources, count), folder := work / f"input{number}")
            commands[name] = harness.shardsmith(
                "classification", "--input", folder, "--output", output, "--num_shards", 16
            )
        results = harness.compare(commands, output, options.repeats)
    harness.print_machine()
    harness.print_measurements(results)
    harness.print_targets(targets(results))


def targets(results):
    for name, run in results.items():
        if name != _FOLDERS:
            ratio = run.seconds / results[_FOLDERS].seconds
            yield f"{name}: time over the folders'", "at most 1.3", f"{ratio:.2f}", ratio <= 1.3
            yield f"{name}: largest process", "under 600 MB", f"{run.megabytes:.0f} MB", run.megabytes < 600


if __name__ == "__main__":
    main()
