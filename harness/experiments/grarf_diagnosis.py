"""What a choice of fields can gain: one evaluator, trained on random fields, is given others on validation nodes."""

from typing import Any

from torch import Tensor, nn

from thanos_gnn.harness.experiments.grarf_settings import trained
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.reporting.summaries import POINTS, formatted, publish_means
from thanos_gnn.kernels.backend import Backend
from thanos_gnn.kernels.rng import fold
from thanos_gnn.models.grarf.actions import Actions, Options
from thanos_gnn.models.grarf.agreement import Agreement
from thanos_gnn.models.grarf.growth import grow

_GAINS = {
    "oracle": "Fields of the true class",
    "unsmoothed": "Fields by unsmoothed beliefs",
    "smoothed": "Fields by smoothed beliefs",
    "beliefs_alone": "Smoothed beliefs, with no field",
}


class _Oracle(Agreement):
    """Knows every label. All members of a pure field tie, so it values a member by its best candidate."""

    def __init__(self, y: Tensor, actions: Actions, ops: Backend) -> None:
        truth = y if y.dim() == 2 else nn.functional.one_hot(y + 1)[:, 1:]  # -1 is no class
        super().__init__(truth.float().contiguous(), ops)
        self.actions = actions

    def state(self, fields: Tensor) -> Tensor:
        return fields

    def q1(self, state: Tensor, options: Options) -> Tensor:
        fields = state[options.rows]
        candidates = self.actions.candidates(fields, options.nodes)
        return candidates.highest(self.q2(fields, options.nodes, candidates))

    def q2(self, state: Tensor, members: Tensor, options: Options) -> Tensor:
        return super().q1(super().state(state), options)


def diagnose(request: Request, datasets: list[str]) -> None:
    def measure(job: Row) -> list[Row]:
        trainer, _ = trained(request, job | {"model": "grarf-random"})
        return [{"label": trainer.dataset.label} | _measure(trainer)]

    table = collect(request, "diagnosis", grid(dataset=datasets, seed=range(request.seeds)), measure)
    columns = {"Random fields": (table["random"], POINTS)}
    columns |= {title: (table[name] - table["random"], formatted("+.1f", 100)) for name, title in _GAINS.items()}
    columns |= {
        f"Root mean square reward, {part}": (table[f"{part}_reward"], formatted(".3f")) for part in ("train", "val")
    }
    title = "Validation micro-F1 in per cent with random fields, and the gains of others under the same evaluator."
    publish_means(request.out / "diagnosis.md", table, ["label"], {title: columns})


def _measure(trainer: Any) -> Row:
    """Labels reach the oracle's fields only now, when training is over."""
    model, inputs, task = trainer.model, trainer.prepared, trainer.task
    seed = fold(trainer.settings.seed, -1)  # not the draw that chose the best epoch, which would flatter random fields
    actions = Actions(inputs.graph, seed, inputs.ops.NAME)

    def fields(nodes: Tensor, scorer: Agreement | None = None) -> Tensor:
        return grow(actions, nodes, model.max_field_size, scorer, seed)[0]

    def reward(nodes: Tensor) -> float:
        logits = model.evaluate(inputs, fields(nodes)[:, :2], stepwise=True)
        return float((task.losses(logits[:, 0], nodes) - task.losses(logits[:, -1], nodes)).square().mean().sqrt())

    smoothed = model.agreement(inputs)
    choices = {
        "random": None,
        "oracle": _Oracle(task.y, actions, inputs.ops),
        "unsmoothed": Agreement(model.beliefs(inputs), inputs.ops),
        "smoothed": smoothed,
    }
    row = {name: task.score(model.evaluate(inputs, fields(task.val, by)), task.val) for name, by in choices.items()}
    return row | {
        "beliefs_alone": None if model.multilabel else task.score(smoothed.beliefs[task.val], task.val, "micro_f1"),
        "train_reward": reward(task.train),
        "val_reward": reward(task.val),
    }
