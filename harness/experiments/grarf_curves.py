"""GRARF's losses and the entropy of its Q-values, step by step (Figures 1 and 2a of its appendix). One seed."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from thanos_gnn.harness.experiments.grarf_settings import DATASETS
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import checkpoints, refuse, trainer_for
from thanos_gnn.harness.reporting import plots
from thanos_gnn.harness.training import TrainingLog
from thanos_gnn.models.grarf.actions import Options

WINDOW = 25


def run(request: Request) -> None:
    refuse(request, "field", "max_field_size")

    def record(job: Row) -> list[Row]:
        trainer: Any = trainer_for(request, job | {"model": "grarf"})
        rows: list[Row] = []

        def note(loss: Tensor) -> None:
            losses = {"loss": float(loss), "q_loss": float(trainer.q_loss)}
            rows.append({"label": trainer.dataset.label, "step": trainer.steps} | losses | _entropies(trainer))

        list(checkpoints(trainer, TrainingLog(), trainer.settings.epochs, note))
        return rows

    _plot(collect(request, "curves", grid(dataset=request.datasets or DATASETS, seed=[0]), record), request)


def entropies(options: Options, values: Tensor) -> Tensor:
    """The entropy in nats of the softmax of each list's values."""
    shifted = values - options.highest(values)[options.rows]
    zeros = values.new_zeros(len(options.rowptr) - 1)
    shares = shifted.exp() / zeros.index_add(0, options.rows, shifted.exp())[options.rows]
    return zeros.index_add(0, options.rows, torch.special.entr(shares))


def _entropies(trainer: Any) -> Row:
    """Of Q₂ over the candidates of the latest actions, and what equal Q-values would give."""
    fields, members = trainer.latest.fields, trainer.latest.members
    scorer, options = trainer.model.scorer(trainer.prepared), trainer.actions.candidates(fields, members)
    if not len(fields):
        return {"entropy": None, "uniform_entropy": None}
    values = scorer.q2(scorer.state(fields), members, options)
    uniform = options.rowptr.diff().log()
    return {"entropy": float(entropies(options, values).mean()), "uniform_entropy": float(uniform.mean())}


def _plot(table: pd.DataFrame, request: Request) -> None:
    groups = table.groupby("label", sort=False)
    titles = {"loss": "Evaluator's loss", "q_loss": "Constructor's loss", "entropy": "Entropy of Q₂ (nats)"}
    with plots.plotting(request.out / "curves.png", 1 + 2.6 * len(groups), 6.5) as figure:
        panels = figure.subplots(3, len(groups), sharex="col", squeeze=False)
        for column, (label, rows) in zip(panels.T, groups, strict=True):
            smooth = rows[[*titles, "uniform_entropy"]].rolling(WINDOW, min_periods=1).mean()
            for axes, name in zip(column, titles, strict=True):
                axes.plot(rows["step"], rows[name], color="C3", alpha=0.4, linewidth=0.7, label="each step")
                axes.plot(rows["step"], smooth[name], color="C0", label=f"mean of {WINDOW} steps")
            column[2].plot(rows["step"], smooth["uniform_entropy"], "k:", label="equal Q-values")
            column[2].set(xlabel="Step", ylim=(0, None))
            column[0].set_title(label, parse_math=False)
        for axes, title in zip(panels[:, 0], titles.values(), strict=True):
            axes.set_ylabel(title)
        figure.legend(*panels[2, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
