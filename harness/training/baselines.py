"""What a run has to beat, scored as the run is."""

from thanos_gnn.harness.training.scoring import VALUES_AT_ONCE, Predictor
from thanos_gnn.harness.training.tasks.task import sample_of

Scores = dict[str, dict[str, float]]
"""For "val" and for "test", each metric's value."""

MOST_EXAMPLES = 10_000
"""Of each part of the split, and fewer with thousands of features. Beyond that, a random sample stands for it."""


def baselines(run: Predictor) -> dict[str, Scores]:
    """Those of the run's task, by name. Ranks that share a graph's rows call this together."""
    task, most = run.task, min(MOST_EXAMPLES, VALUES_AT_ONCE // run.x.shape[1])
    train, val, test = (sample_of(examples, most, run.settings.seed) for examples in (task.train, task.val, task.test))
    return {
        name: {"val": task.scores(outputs(val), val), "test": task.scores(outputs(test), test)}
        for name, outputs in task.baselines(train, run.with_means).items()
    }


def on_test(found: dict[str, Scores], metric: str) -> dict[str, float]:
    """Each baseline's score. The sample of a large graph may lack what the metric needs, such as a rare class."""
    key = metric.replace("-", "_")
    return {name: scores["test"][key] for name, scores in found.items() if key in scores["test"]}
