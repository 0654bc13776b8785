"""A large XML file is taken child by child."""

import pytest

from shardsmith.errors import Unusable
from shardsmith.formats import xml_files


def test_each_child_of_the_root_is_taken_whole_and_tidy_and_can_be_dropped():
    seen = []

    def take(child):
        seen.append([(each.tag, each.get("n")) for each in child.iter()])
        if child.tag == "image":
            child.clear()

    data = b'<All><x:Image xmlns:x="x" n="1"><BOX n="2"/><image n="3"/></x:Image> <meta><name/></meta></All>'
    root = xml_files.parse(data, take=take)
    assert seen == [[("image", "1"), ("box", "2"), ("image", "3")], [("meta", None), ("name", None)]]
    assert [each.tag for each in root.iter()] == ["all", "image", "meta", "name"]


@pytest.mark.parametrize("take", [None, lambda child: child.clear()], ids=["whole", "dropped"])
def test_deep_nesting_is_refused(take):
    with pytest.raises(Unusable, match="nested"):
        xml_files.parse(b"<a>" * 500 + b"</a>" * 500, take=take)
    xml_files.parse(b"<a>" * 100 + b"</a>" * 100, take=take)
    with pytest.raises(Unusable, match="nested"):
        xml_files.parse(b"<a>" * 101 + b"</a>" * 101, take=take)
