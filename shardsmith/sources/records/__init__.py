"""Takes existing TFRecord files as an input, whoever wrote them."""
