"""The reference lists all that the code knows, and the manual stays short."""

import ast
import re

import bracex
import pytest

from shardsmith import flags
from shardsmith.dataset import logs, manifest
from shardsmith.formats import record_keys, salvage
from shardsmith.layouts import trainers
from shardsmith.report import flagging
from shardsmith.storage import links
from tests.docs import flag_page, manual, test_links
from tests.docs.test_commands import job_of
from tests.support import ROOT

MANUAL = [page for page in manual.PAGES if page == "README.md" or page.startswith("docs/")]
SOURCES = [path.read_text() for folder in ("shardsmith", "beam_pipelines") for path in (ROOT / folder).rglob("*.py")]


def test_the_page_of_flags_is_current():
    assert flag_page.PATH.read_text() == flag_page.page(), "run `python -m tests.docs.flag_page`"


def reasons_in(source):
    """Gives each text that stands where a call takes a reason."""
    places = {"Unusable": 0, "Repair": 0, "Rejection": 1, "Loss": 1, "read_or_reject": 1, "as_unusable": 1, "log": 1}
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call) and (name := ast.unparse(call.func).rpartition(".")[2]) in places:
            words = (node for argument in call.args[places[name] :][:1] for node in ast.walk(argument))
            yield from (word.value for word in words if re.fullmatch(r"'[a-z_]+'", ast.unparse(word)))


def test_every_reason_is_listed_and_every_listed_one_is_in_the_code():
    known = {reason for source in SOURCES for reason in reasons_in(source)}
    known |= {links.DEAD, links.OPTED_OUT, links.UNREACHABLE, links.PRIVATE, salvage.DAMAGED_STREAM}
    known |= {logs.EXACT_COPY, logs.NEAR_COPY, logs.EXCLUDED_LIKE, logs.SAME_GROUP}
    known |= {*flagging.REASONS, *manifest.CHANGE_TALLIES}
    items = re.findall(r"^- (`.*?`): ", (ROOT / "docs/reasons.md").read_text(), re.MULTILINE)
    listed = set(re.findall(r"\w+", " ".join(items)))
    assert {"truncated", "padded", "keypoint_outside"} <= known
    assert known - listed == set()
    assert {reason for reason in listed if not any(f'"{reason}"' in source for source in SOURCES)} == set()


def test_every_key_of_a_record_is_listed():
    layouts = (trainers.CLASSIFICATION, trainers.OBJECT_DETECTION_API, trainers.DEEPLAB, trainers.IDS)
    written = {key for layout in layouts for key in layout.keys.values()}
    written |= {record_keys.COLORSPACE, record_keys.SYNSET, record_keys.BOX_LABEL}
    listed = {key for code in manual.inline_code("docs/record-keys.md") for key in bracex.expand(code)}
    assert written - listed == set()
    assert {key for key in listed if key.startswith(record_keys.OURS)} <= written


@pytest.mark.parametrize("job", ["classification", "detection", "segmentation"])
def test_every_layout_is_described(job):
    flag, _ = flags.flags_of(job_of(job))["input_format"]
    assert set(flag.parse.metavar.split("|")) - set(manual.inline_code(f"docs/{job}.md")) == set()


def test_every_variable_is_named():
    text = "".join((ROOT / page).read_text() for page in MANUAL)
    read = {name for source in SOURCES for name in re.findall(r'"(SHARDSMITH_\w+[A-Z])"', source)}
    assert read
    assert {name for name in read if name not in text} == set()


def test_the_contents_name_every_page():
    named = {file for file, _ in test_links.targets("docs/README.md")}
    assert set(MANUAL) - named == {"README.md", "docs/README.md"}


def test_a_newcomer_can_finish_it():
    """Words are counted as `wc -w` counts them. To add a paragraph, find one that a message has made needless."""
    assert sum(len((ROOT / page).read_text().split()) for page in MANUAL) <= 28_000
