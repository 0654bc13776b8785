"""Lists images in other tools' shards: Parquet files and WebDataset's tars."""
