"""What a model can be trained to do. A new task is a `Task`, and one line here."""

from thanos_gnn.harness.errors import look_up
from thanos_gnn.harness.training.tasks.classes import Classes
from thanos_gnn.harness.training.tasks.links import Links
from thanos_gnn.harness.training.tasks.regression import Regression
from thanos_gnn.harness.training.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "classes": Classes,
    "regression": Regression,
    "links": Links,
}

__all__ = ["TASKS", "Task"]


def task_class(task: str) -> type[Task]:
    return look_up("task", task, TASKS)
