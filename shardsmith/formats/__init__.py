"""Reading and writing file formats, with no knowledge of datasets."""
