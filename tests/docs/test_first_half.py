"""Half of the manual's pages. There are two such files because parallel test processes take a whole file each."""

import pytest

from tests.docs import running


@pytest.mark.slow
@pytest.mark.parametrize("page", running.pages_of(0, 2))
def test_the_blocks_run(page, tmp_path, bucket):
    running.follow(page, tmp_path, bucket)
