"""Defines the default boxes, classes and shapes that SSD300's trainer expects."""
