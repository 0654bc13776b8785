"""Builds the JPEG kernel, if there is a C compiler. The rest of the project is described in pyproject.toml."""

import os
from glob import glob

from setuptools import Extension, setup

# reader/setup.py runs this file too, from its own folder.
folder = os.path.relpath(os.path.join(os.path.dirname(os.path.abspath(__file__)), "shardsmith/images/jpeg_kernel"))

kernel = Extension(
    "shardsmith.images.jpeg_kernel._native",
    sources=sorted(glob(f"{folder}/*.c")),
    depends=glob(f"{folder}/*.h"),
    extra_compile_args=["/std:c11"] if os.name == "nt" else ["-O3", "-fvisibility=hidden"],
    libraries=[] if os.name == "nt" else ["m"],
    py_limited_api=True,
    optional=True,
)

setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
