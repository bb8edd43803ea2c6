"""Test score of GCN and GAT under every sampler, with exact and with sampled inference."""

from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import SAMPLERS, scores, settings_of, trainer_of
from thanos_gnn.harness.presets import dataset_of

DATASETS = ["chameleon", "squirrel", "chameleon-filtered", "squirrel-filtered", "cora", "amazon-computers"]


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job)
        trainer = trainer_of(dataset_of(settings), settings)
        return [scores(trainer) | {"entropy_ratio": trainer.sampler.stats().get("entropy_ratio")}]

    datasets = request.datasets or DATASETS
    jobs = grid(dataset=datasets, seed=range(request.seeds), model=["gcn", "gat"], sampler=SAMPLERS)
    collect(request, "accuracy", jobs, trial)
