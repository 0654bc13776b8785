from shardsmith.report.paths import Paths, packed


def test_paths_come_back_from_blocks_of_any_size():
    texts = [f"/photos/caf\udce9\n{number}.jpg" for number in range(1000)]
    paths = Paths([*packed(texts[:3]), *packed([]), *packed(texts[3:])])
    assert len(paths) == 1000 and list(paths) == [paths[row] for row in range(1000)] == texts
    assert paths.of([999, 0, 131]) == {row: texts[row] for row in (0, 131, 999)}
