"""Bad neighbours of three kinds: noise for features, wrong edges, and unusual ones that are the signal.

How often does each sampler draw them, and at what cost?
"""

from collections.abc import Callable

from torch import Tensor

from thanos_gnn.harness.experiments.damage import corrupt, principal_components, unusual_signal, wrong_edges
from thanos_gnn.harness.experiments.draws import (
    approximation_error,
    error_columns,
    require_sampled_first_layer,
    share_of_draws,
    share_of_edges,
)
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import OURS, applies, labelled, scores, settings_of, trainer_of
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.training import Trainer, dataset_of

DATASETS = ["amazon-computers", "chameleon", "cora"]
SAMPLERS = ["graphsage", "bandit", "thanos", "normalized", "normalized-sharp"]
MAGNITUDES = [20, 0, 5]
WRONG_EDGES = [2, 0, 1]
"""For each real one."""
SHIFTS = [2]
_LONGER = {"amazon-computers": {"epochs": 20}}
"""A policy needs more visits to a node than the model needs epochs."""
_WRONG_EDGES_LONGER = {"amazon-computers": {"epochs": 12}}
_PANELS = {
    "corrupted_share": "corrupted share of draws",
    "relative_error": "relative approximation error",
    "sampled": "test score, sampled inference",
    "exact": "test score, exact inference",
}


def run(request: Request) -> None:
    require_sampled_first_layer(request)
    _noisy_features(request)
    _on_edges(request, "wrong-edges", _among_wrong_edges, WRONG_EDGES, ["vanilla", "graphsage", "normalized", *OURS])
    _on_edges(request, "unusual-signal", _with_unusual_signal, SHIFTS, ["graphsage", *SAMPLERS[3:], *OURS[:2]])


def _among_wrong_edges(request: Request, job: Row) -> tuple[Trainer, Tensor]:
    """GraphSAGE on principal components. Here a sampled GCN on raw features may learn nothing at all."""
    settings = settings_of(request, job | {"model": "sage"}, **_WRONG_EDGES_LONGER.get(job["dataset"], {}))
    dataset, marked = wrong_edges(principal_components(dataset_of(settings)), job["amount"], job["seed"])
    return trainer_of(dataset, settings), marked


def _with_unusual_signal(request: Request, job: Row) -> tuple[Trainer, Tensor]:
    settings = settings_of(request, job, **_LONGER.get(job["dataset"], {}))
    dataset, marked = unusual_signal(dataset_of(settings), job["amount"], job["seed"])
    return trainer_of(dataset, settings), marked


def _on_edges(
    request: Request,
    name: str,
    set_up: Callable[[Request, Row], tuple[Trainer, Tensor]],
    amounts: list[int],
    samplers: list[str],
) -> None:
    """`set_up` gives a job's trainer, and a mask of the edges whose share of the draws is wanted."""

    def trial(job: Row) -> list[Row]:
        trainer, marked = set_up(request, job)
        return [scores(trainer) | {"marked_share": share_of_edges(trainer.sampler, trainer.dataset.train, marked)}]

    jobs = grid(amount=amounts, dataset=request.datasets or DATASETS, seed=range(request.seeds), sampler=samplers)
    table = labelled(collect(request, name, [job for job in jobs if applies(request, job)], trial))
    table = table.sort_values(keys := ["dataset", "amount"], kind="stable")
    columns = {"marked share of draws": (table["marked_share"], summaries.formatted(".3f"))}
    columns |= summaries.score_columns(table, keys)
    if "vanilla" in samplers:
        columns |= summaries.score_columns(table, keys, "vanilla")
    summaries.publish_means(
        request.out / f"{name}.md",
        table,
        [*keys, "sampler"],
        {"Test score in percent, after a synthetic change.": columns},
    )


def _noisy_features(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job, **_LONGER.get(job["dataset"], {}))
        dataset, marked = corrupt(dataset_of(settings), job["magnitude"], job["seed"])
        trainer = trainer_of(dataset, settings)
        row = scores(trainer) | approximation_error(trainer)
        choosing = dataset.train[dataset.graph.degrees[dataset.train] > settings.fanouts[0]]
        row["corrupted_share"] = share_of_draws(trainer.sampler, dataset.train, marked)
        row["corrupted_share_with_choice"] = share_of_draws(trainer.sampler, choosing, marked)
        return [row]

    jobs = grid(magnitude=MAGNITUDES, dataset=request.datasets or DATASETS, seed=range(request.seeds), sampler=SAMPLERS)
    table = labelled(collect(request, "corruption", jobs, trial))
    keys = ["dataset", "magnitude"]
    table = table.sort_values(keys, kind="stable")

    draws = {
        "corrupted share": (table["corrupted_share"], summaries.formatted(".3f")),
        "where D > k": (table["corrupted_share_with_choice"], summaries.formatted(".3f")),
    } | error_columns(table, keys, ".2f")
    tables = {
        "The training nodes' draws after the last epoch. Magnitude 0 is the clean graph.": draws,
        "GCN's test score in percent.": summaries.score_columns(table, keys),
    }
    summaries.publish_means(request.out / "corruption.md", table, [*keys, "sampler"], tables)
    path, xlabel = request.out / "corruption.png", "magnitude of the noise (0: clean)"
    plots.plot_curves(path, table, "magnitude", _PANELS, xlabel=xlabel, xticks=sorted(MAGNITUDES))
