"""Builds the kernel just as the full distribution does."""

import runpy

runpy.run_path("../setup.py")
