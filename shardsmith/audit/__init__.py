"""Finds wrong labels, outliers and blurred images among a dataset's records, by a pretrained model."""
