"""Turns numbers and users' names into text for people."""

import re

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\udc80-\udcff]")
_USER = re.compile(r"((?<=\w\w)://|\b(?:https?|s?ftps?):/)[^\s/]*@", re.IGNORECASE)
_QUERY = re.compile(r"(\b(?:https?|s?ftps?|s3|az|abfss?):/[^\s?]{0,2000})\?[^\s'\"]*=[^\s'\"]*", re.IGNORECASE)
_LONGEST_WORD, _LONGEST_LINE = 500, 1500
_LONG_WORD = re.compile(rf"(?<!\S)\S{{{_LONGEST_WORD},}}")


def without_secrets(text: str) -> str:
    """Drops the user, the password and the query of each URL, any of which may grant access."""
    if ":/" not in text:
        return text
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


def printable(text: str) -> str:
    """Escapes the control characters of a name, which a terminal would obey, and its bytes that are no text."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1].replace("\\udc", "\\x"), text)


def one_line(text: str) -> str:
    """Makes text fit for a log, whatever the names and cells in it: no line break, secret or great length."""
    text = _LONG_WORD.sub(lambda found: _shortened(found[0], _LONGEST_WORD), without_secrets(text))
    return printable(_shortened(text, _LONGEST_LINE)).replace("\n", "\\n")


def _shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2 - 20]}[{len(text) - most + 40:,} more characters]{text[20 - most // 2 :]}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.95:
            return counted(round(size), "byte") if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
