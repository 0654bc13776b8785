"""Defines the recipe, the protocols of its parts, and the values that they hand to each other."""
