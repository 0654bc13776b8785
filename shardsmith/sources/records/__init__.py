"""Existing TFRecord files as an input, whoever wrote them."""
