"""Helps to store images for readers that take nothing but three channels of 8 bits."""

from shardsmith.images.header import Header, Repair

_PNG_BITS, _PNG_COLOUR_TYPE = 24, 25  # places in the file
_PNG_RGB = 2
_PNG_ALPHA_TYPES = (4, 6)


def is_plain_rgb(data: bytes, header: Header) -> bool:
    """Says whether this JPEG or PNG decodes to RGB even if the decoder is not asked for it."""
    if header.format != "PNG":
        return not header.grey
    return (data[_PNG_BITS], data[_PNG_COLOUR_TYPE]) == (8, _PNG_RGB)


def repairs_for_rgb(data: bytes, header: Header) -> tuple[Repair, ...]:
    """Gives what to log when this file's pixels are stored as 8-bit RGB."""
    was = ["grey"] if header.grey else []
    if header.format == "PNG":
        if data[_PNG_BITS] == 16:
            was.append("16 bits")
        if data[_PNG_COLOUR_TYPE] in _PNG_ALPHA_TYPES:
            was.append("alpha")
    return (Repair("channels", f"converted to 8-bit RGB from {', '.join(was)}"),) if was else ()
