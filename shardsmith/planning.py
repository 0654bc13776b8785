"""What `Job.arrange` gives."""

from shardsmith.core.parts import ShardPlan

__all__ = ["ShardPlan"]
