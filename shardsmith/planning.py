"""Exports ShardPlan, which `Job.arrange` gives."""

from shardsmith.core.parts import ShardPlan

__all__ = ["ShardPlan"]
