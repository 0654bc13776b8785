"""What `Job.arrange` gives."""

from shardsmith.engine.planning import ShardPlan

__all__ = ["ShardPlan"]
