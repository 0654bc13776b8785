"""Names the format of a file that a job does not read, for the message that says so."""

import re

OWN_SOURCE = "To read it, write a source: see docs/extending.md."
_NUMBER = r"[-+]?[0-9.]+(e[-+]?[0-9]+)?"
_BY_NAME = {
    "DICOM": r"\.(dcm|dicom)$",
    "NIfTI": r"\.nii(\.gz)?$",
    "the IDX format of MNIST": r"idx[0-9][-.]ubyte(\.gz)?$",
    "MATLAB's, with no list of the images' names": r"\.mat$",
}
_BY_CONTENT = {
    "KITTI's labels": rf"(?m)^[A-Za-z_]+( {_NUMBER}){{14,15}}\s*$",
    "DOTA's labels": rf"(?m)^({_NUMBER} ){{8}}[A-Za-z][\w-]*( [0-9])?\s*$",
    "the VGG Image Annotator's (VIA)": r"_via_|shape_attributes",
    "Segment Anything's masks": r'(?s)^\{\s*"image"\s*:\s*\{.*"annotations"',
}


def foreign_format(name: str, start: str = "") -> str | None:
    """Gives the well-known format that no job reads, if a file's name or the start of its text shows one."""
    by_name = (kind for kind, pattern in _BY_NAME.items() if re.search(pattern, name.lower()))
    by_content = (kind for kind, pattern in _BY_CONTENT.items() if re.search(pattern, start))
    return next(by_name, None) or next(by_content, None)


def refusal(location: str, kind: str) -> str:
    return f"{location} seems to be in a format that no job reads: {kind}. {OWN_SOURCE}"
