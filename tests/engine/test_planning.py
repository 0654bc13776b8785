from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from shardsmith.core.recipe import rejection_budget
from shardsmith.core.splitting import point_of, share_below
from shardsmith.engine import listing, planning
from shardsmith.engine.run_planning import make_run_plan
from shardsmith.jobs.classification import Classification
from shardsmith.sources.folders.branches import Branch
from shardsmith.storage import FileRef
from shardsmith.trees import KnownFiles


def plan(batches, **flags):
    """Each shard's worker and keys, as the transforms would work them out from these listings."""
    recipe = Classification(input="/in", **flags).recipe()
    trees = [KnownFiles([(key, FileRef(f"/in/{key}", 1, 1)) for key in keys]) for keys in batches]
    listings = [
        listing.make_listing(recipe, recipe.list_piece((None, Branch(tree, "", None).listed()))) for tree in trees
    ]
    run_plan = make_run_plan(recipe, listing.merge(listed.stats for listed in listings))
    shares = defaultdict(list)
    for bucket in {bucket for listed in listings for bucket in listed.runs}:
        for share in planning.plan_bucket(recipe, bucket, [each.runs.get(bucket, b"") for each in listings], run_plan):
            shares[share.position].append(share)
    plans = [planning.merge(shares[position]).unpack(run_plan) for position in sorted(shares)]
    return [(plan.worker, [sample.key for sample in plan.samples]) for plan in plans]


def keys(count):
    return [f"{number}.jpg" for number in range(count)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 300), st.integers(1, 5), st.integers(1, 9), st.integers(0, 9), st.randoms())
def test_plans_are_even_partitions_whatever_the_listing_order(count, workers, each, seed, chance):
    flags = {"workers": workers, "num_shards": workers * each, "seed": seed}
    shards = plan([keys(count)], **flags)
    shuffled, cut = chance.sample(keys(count), count), chance.randint(0, count)

    assert plan([shuffled[cut:], shuffled[:cut]], **flags) == shards
    assert sorted(key for _, members in shards for key in members) == sorted(keys(count))
    assert [worker for worker, _ in shards] == sorted(list(range(workers)) * each)
    for sizes in (
        [len(members) for _, members in shards],
        [sum(len(members) for owner, members in shards if owner == worker) for worker in range(workers)],
    ):
        assert max(sizes) - min(sizes) <= 1


def test_the_order_and_the_splits_never_change_between_releases():
    assert plan([keys(8)], num_shards=2) == [
        (None, ["6.jpg", "0.jpg", "7.jpg", "3.jpg"]),
        (None, ["4.jpg", "5.jpg", "2.jpg", "1.jpg"]),
    ]
    assert "".join("ab"[share_below(point_of(key)) >= 0.5] for key in keys(16)) == "aabababbaabaabab"


def test_rejection_budget():
    assert [rejection_budget(None, count) for count in (5, 1000, 250_000)] == [10, 10, 2500]
    assert [rejection_budget(limit, 1000) for limit in (0, 7, "0.7%", "100%")] == [0, 7, 7, 1000]
