"""Parses a user's XML file, without ever expanding an entity."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import limits, text_files

_DECLARED = re.compile(rb"""\s*<\?xml[^>]{,200}?encoding\s*=\s*["']([^"']*)""")
_WESTERN = ("ascii", "us-ascii", "latin", "iso-8859", "iso8859", "windows-125", "cp125")
_CHUNK = 1 << 20


def parse(data: bytes, encoding: str | None = None, take: Callable[[Element], None] | None = None) -> Element:
    """Gives the root, with every tag in lower case and without its prefix. A malformed file raises Unusable.

    `take` gets each child of the root as soon as it ends. By clearing it, it keeps a large file out of memory.
    """
    if not data.strip():
        raise Unusable("bad_annotation", "the file is empty")

    def refuse_entity(name: str, *_: object) -> NoReturn:
        problem = f"the entity {name!r:.40} is not allowed"
        raise _malformed(parser.CurrentLineNumber, parser.CurrentColumnNumber, problem)

    def end_and_take(tag: str) -> None:
        if (element := builder.end(tag)) in holder[0][-1:] and take:
            limits.check_nesting([[element]], inside=iter)  # under the holder and the root, and before it is cleared
            take(_tidied(element))

    text, builder, parser = _text(data, encoding), TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, end_and_take if take else builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    holder, start = builder.start("holder", {}), 0
    try:
        while start < len(text):  # in chunks, so that elements which are never closed do not fill the memory
            parser.Parse(text[start : (start := 2 * start + _CHUNK)])
            limits.check_nesting(holder, inside=lambda element: element[-1:])
        parser.Parse("", True)
        limits.check_nesting(holder, inside=iter)
    except limits.TooDeep:
        raise Unusable("bad_annotation", limits.TOO_DEEP) from None
    except expat.ExpatError as error:
        raise _malformed(error.lineno, error.offset, expat.ErrorString(error.code)) from None
    return _tidied(holder[0])


def _tidied(top: Element) -> Element:
    for element in top.iter():
        if ":" in element.tag or not element.tag.islower():
            element.tag = element.tag.rpartition(":")[2].lower()
    return top


def _text(data: bytes, encoding: str | None) -> str:
    if not encoding and (found := _DECLARED.match(data)):
        declared = found[1].decode("latin-1").lower()
        if declared.startswith(_WESTERN):  # editors save as UTF-8 and leave such a declaration as it was
            with suppress(UnicodeDecodeError):
                return data.decode().lstrip()
        encoding = None if declared in ("utf-8", "utf-16") else declared
    try:
        text = text_files.decode("this file", data, encoding)
    except ShardsmithError as error:
        raise text_files.as_unusable(error, "bad_annotation") from None
    except (LookupError, UnicodeError):
        raise Unusable("bad_annotation", f"its encoding {encoding!r:.40} is unknown; give --text_encoding") from None
    return text.lstrip() if text.lstrip().startswith("<?xml") else text


def _malformed(line: int, column: int, problem: str) -> Unusable:
    return Unusable("bad_annotation", f"the XML is malformed at line {line}, column {column + 1}: {problem}")
