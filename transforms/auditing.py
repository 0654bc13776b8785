"""Looks for wrong labels, outliers and blurred images in a dataset."""

from typing import Any

import apache_beam as beam

from shardsmith.audit import concluding, pictures
from shardsmith.audit.pictures import AuditPlan, Pictures
from shardsmith.dataset.manifest import Shard
from shardsmith.engine.tasks import TaskContext
from transforms.local import RunTasks


class AuditDataset(beam.PTransform):
    """Writes the findings, and gives one dict that counts them. Vectors go through files, and no element has any."""

    def __init__(self, dataset: str, model: str, size: tuple[int, int] | None = None, run_id: str = "") -> None:
        super().__init__()
        self._dataset, self._model, self._size, self._run_id = dataset, model, size, run_id

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        start = begin | "Start" >> beam.Create([self._dataset])
        plan = start | "Plan" >> beam.Map(pictures.plan_audit, self._model, self._size)
        whole = beam.pvalue.AsSingleton(plan)
        shards = plan | "Divide" >> beam.FlatMap(pictures.shards_to_list) | "SpreadShards" >> beam.Reshuffle()
        read = RunTasks(_list, self._run_id, _records_of, waits=True, doing="Reading")
        listed = beam.pvalue.AsIter(shards | "List" >> beam.ParDo(read, whole))
        tasks = plan | "FindNew" >> beam.FlatMap(pictures.without_vectors, listed) | "Spread" >> beam.Reshuffle()
        embedded = tasks | "Embed" >> beam.ParDo(RunTasks(_embed, self._run_id, _pictures_of, doing="Embedding"), whole)
        return plan | "Judge" >> beam.Map(concluding.conclude, listed, beam.pvalue.AsList(embedded))


def _list(shard: tuple[int, Shard], context: TaskContext, plan: AuditPlan) -> Any:
    return pictures.list_pictures(plan, *shard, context.advance)


def _embed(task: Pictures, context: TaskContext, plan: AuditPlan) -> int:
    return pictures.embed_pictures(plan, task, context.advance)


def _records_of(shard: tuple[int, Shard]) -> int:
    return shard[1].records


def _pictures_of(task: Pictures) -> int:
    return len(task.table)
