"""Parses a user's XML file, without ever expanding an entity."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser
from xml.parsers import expat

from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import limits, text_files

_WESTERN = ("ascii", "us-ascii", "latin", "iso-8859", "iso8859", "windows-125", "cp125")
_PLAIN_START = re.compile(
    rb"""(<\?xml version=["']1\.0["']( encoding=["']utf-8["'])? ?\?>)?\s*<[a-z]{2}""", re.IGNORECASE
)
_CHUNK = 1 << 20


class _Declares(Exception):
    """The file names an encoding besides Unicode's. Expat reads few of them, and none of East Asia's."""


def parse(data: bytes, encoding: str | None = None) -> Element:
    """Gives the root, with every tag in lower case and without its prefix. A malformed file raises Unusable."""
    if not data.strip():
        raise Unusable("bad_annotation", "the file is empty")
    if not encoding and _PLAIN_START.match(data):
        with suppress(ParseError):  # the other way says what is wrong
            return _quick_tree(data)
    try:
        return _tree(_decoded(data, encoding)) if encoding else _as_declared(data)
    except expat.ExpatError as error:
        raise _malformed(error.lineno, error.offset, expat.ErrorString(error.code)) from None


def _quick_tree(data: bytes) -> Element:
    """Takes half the time. It is for UTF-8 that starts with its root, and so cannot declare an entity."""
    parser = XMLParser(target=(builder := TreeBuilder()))
    root = _build(data, builder, parser.feed, parser.close)
    if odd := {tag for tag in {element.tag for element in root.iter()} if tag != _plain(tag)}:
        for element in root.iter():
            element.tag = _plain(element.tag) if element.tag in odd else element.tag
    return root


def _as_declared(data: bytes) -> Element:
    try:
        return _tree(data.lstrip() if data.lstrip().startswith(b"<?xml") else data)
    except _Declares as declared:
        encoding = declared.args[0]
        if encoding.lower().startswith(_WESTERN):  # editors save as UTF-8 and leave such a declaration as it was
            with suppress(Unusable):
                return _tree(_decoded(data, "utf-8"))
    except expat.ExpatError:  # decoding says what is wrong with the bytes, if anything is
        encoding = None
    return _tree(_decoded(data, encoding))


def _decoded(data: bytes, encoding: str | None) -> str:
    try:
        text = text_files.decode("this file", data, encoding)
    except ShardsmithError as error:
        raise text_files.as_unusable(error, "bad_annotation") from None
    except (LookupError, UnicodeError):
        raise Unusable("bad_annotation", f"its encoding {encoding!r:.40} is unknown; give --text_encoding") from None
    return text.lstrip() if text.lstrip().startswith("<?xml") else text


def _tree(document: bytes | str) -> Element:
    def refuse_entity(name: str, *_: object) -> NoReturn:
        problem = f"the entity {name!r:.40} is not allowed"
        raise _malformed(parser.CurrentLineNumber, parser.CurrentColumnNumber, problem)

    def check_declaration(version: str, encoding: str | None, standalone: int) -> None:
        if isinstance(document, bytes) and encoding and encoding.lower() not in ("utf-8", "utf-16"):
            raise _Declares(encoding)

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, attributes: builder.start(_plain(tag), attributes)
    parser.EndElementHandler = lambda tag: builder.end(_plain(tag))
    parser.CharacterDataHandler = builder.data
    parser.XmlDeclHandler = check_declaration
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    return _build(document, builder, parser.Parse, lambda: parser.Parse(document[:0], True))


def _build(
    document: bytes | str, builder: TreeBuilder, feed: Callable[[Any], object], end: Callable[[], object]
) -> Element:
    """Parses in growing chunks, so that elements which are never closed are refused before they fill the memory."""
    holder, start = builder.start("holder", {}), 0
    try:
        while start < len(document):
            feed(document[start : (start := 2 * start + _CHUNK)])
            limits.check_nesting(holder, inside=lambda element: element[-1:])
        end()
        limits.check_nesting(holder, inside=iter)
    except limits.TooDeep:
        raise Unusable("bad_annotation", limits.TOO_DEEP) from None
    return holder[0]


def _plain(tag: str) -> str:
    return tag.rpartition("}")[2].rpartition(":")[2].lower()


def _malformed(line: int, column: int, problem: str) -> Unusable:
    return Unusable("bad_annotation", f"the XML is malformed at line {line}, column {column + 1}: {problem}")
