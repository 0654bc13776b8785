"""Lists images in folders, which are labelled by the folders' names or by files beside them."""
