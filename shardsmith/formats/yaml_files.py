"""Parses a user's YAML."""

from typing import Any

from shardsmith.errors import ShardsmithError
from shardsmith.formats import limits


def parse(path: str, text: str, first_line: int = 1) -> Any:
    """Gives every value as text, so that the classes `no` and `007` keep their names."""
    import yaml

    try:
        document = yaml.load(text, yaml.BaseLoader)
        limits.check_nesting(document, limits.YAML.most)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "it is not YAML"
        place = f" at line {mark.line + first_line}" if mark else ""
        raise ShardsmithError(f"{path} is malformed{place}: {problem}. Mend it.") from None
    except RecursionError:
        raise ShardsmithError(f"{path} is malformed: {limits.TOO_DEEP}. Mend it.") from None
    except limits.TooLarge:
        raise limits.YAML.refusal(f"{path}, with its aliases written out,") from None
    return document
