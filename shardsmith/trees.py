"""Opens an input as a tree of files, for a job or a source of your own."""

from shardsmith.storage.trees import KnownFiles, is_image, open_tree

__all__ = ["KnownFiles", "is_image", "open_tree"]
