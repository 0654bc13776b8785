"""Says what a runner needs to know of a pipeline, be it a conversion or a tool's."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from shardsmith import flags
from shardsmith.errors import AUDIT_EXTRA, AccessDeniedError
from shardsmith.job import Job, recipe_of
from shardsmith.ops import networks


@dataclass(frozen=True, kw_only=True)
class ToolJob:
    """Describes a pipeline that is no conversion. A subclass declares its flags as a job does, `output` among them."""

    name: ClassVar[str]
    writes: ClassVar[bool] = True

    output: str

    def __post_init__(self) -> None:
        flags.parse_fields(self)

    @property
    def inputs(self) -> list[str]:
        """Gives the paths that it reads, beyond those that are flags."""
        return []

    def transform(self, run_id: str) -> Any:
        """Gives a PTransform from the pipeline's start to one element, made of dicts, lists, text and numbers."""
        raise NotImplementedError


Runnable = Job | ToolJob


def transform_of(job: Runnable, run_id: str = "") -> Any:
    from transforms import ConvertDataset

    return job.transform(run_id) if isinstance(job, ToolJob) else ConvertDataset(job, run_id)


def runs_a_model(job: Runnable) -> bool:
    """Says whether it needs TensorFlow or PyTorch. Either uses every core, and the GPU, from one process."""
    return recipe_of(job).encoder.uses_tensorflow if isinstance(job, Job) else hasattr(job, "model")


def uses_timm(job: Runnable) -> bool:
    with suppress(AccessDeniedError):  # only the workers may read the folder
        return isinstance(model := getattr(job, "model", None), str) and networks.is_timm(model)
    return False


def extras_of(job: Runnable) -> list[str]:
    """Names the extras of Shardsmith that workers need, besides those of stores."""
    return [AUDIT_EXTRA] if uses_timm(job) or (isinstance(job, ToolJob) and runs_a_model(job)) else []
