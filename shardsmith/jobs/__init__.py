"""Holds the jobs. Each is its flags and a function that builds a recipe from them."""
