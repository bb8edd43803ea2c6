"""Three gloo processes, and two of them. One launch of this file records what all of its tests examine."""

import json
import os
import pickle
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist
from torch_geometric.data import Data

from tests.graphs import converted, planted
from tests.launch import ranks_of
from thanos_gnn.harness.training import Checkpoint, build_trainer, dataset_of, fit, resolve, run, train
from thanos_gnn.harness.training.policy_file import load_policy
from thanos_gnn.harness.training.predict import embed, predict
from thanos_gnn.models import GAT, GCN, History, layerwise
from thanos_gnn.models.baselines import MixHop
from thanos_gnn.sampler import (
    AgreementSampler,
    BanditSampler,
    ClusterSampler,
    Features,
    FullSampler,
    Graph,
    ThanosSampler,
    UniformSampler,
)
from thanos_gnn.sampler.loader import ThanosLoader

X = torch.from_numpy(planted()["x"])
ALONE = 290
"""The nodes from here up have no edges."""
SEEDS = [
    ([0, 1, 2, 2, 150, 280], [0, 200], [5]),  # uneven, repeated and shared
    ([ALONE, 295], [7, 8, 9], []),  # a frontier that is empty after its seeds, and no seeds
    ([3, 0], [0, 1], [2]),  # the first rank owns them all
    ([], [], []),
    *[(range(0, 100), range(50, 250), range(0, 300, 3))] * 4,
]
SAMPLERS = {
    "thanos": lambda graph, **options: ThanosSampler(graph, [3, 2], eta=0.3, restart_every=6, **options),
    "torch": lambda graph, **options: ThanosSampler(graph, [3, 2], eta=0.3, backend="torch", **options),
    "bandit": lambda graph, **options: BanditSampler(graph, [2, 0, 2], disjoint=True, **options),
    "uniform": lambda graph, **options: UniformSampler(graph, [3, 3], **options),
    "shared": lambda graph, **options: UniformSampler(graph, [3, 3], shared=True, **options),
    "vanilla": FullSampler,
}
FIELDS = ("nodes", "degrees", "edge_index", "edge_ids", "probs", "scale", "rowptr", "rows", "num_sampled_nodes")
RUN = {"hidden": 8, "batch_size": 25, "restart_every": 5, "device": "cpu"}


def draws(graph, group, name):
    sampler, features, steps = SAMPLERS[name](graph, seed=3, process_group=group), Features(X, "cpu", graph=graph), []
    for seeds in SEEDS:
        for batch in sampler.sample_many([seeds[group.rank()]] * 2):
            sampler.update(batch, x := features.read(batch.nodes))
            steps.append({field: getattr(batch, field) for field in FIELDS} | {"x": x})
    return steps, sampler.probabilities(), sampler.stats()


def loaded(graph, group):
    data = Data(x=Features(X, "cpu", graph=graph), y=torch.arange(300), edge_index=graph, num_nodes=300)
    loader = ThanosLoader(data, [3, 2], range(49), batch_size=8, shuffle=True, seed=0, process_group=group)
    steps = []
    for batch in (*loader, *loader):
        loader.update(batch)
        steps.append([batch.x, batch.y, batch.e_id, batch.edge_prob])
    return steps


def unequal_batches(graph, group):
    """Each rank asks to draw another number of batches at once."""
    data, rank = Data(x=Features(X, "cpu", graph=graph), edge_index=graph, num_nodes=300), group.rank()
    loader = ThanosLoader(data, [2], range(rank, 30), batch_size=4, lookahead=2 + rank, process_group=group)
    return [(batch.x, X[batch.n_id]) for batch in loader]


def inferred(graph):
    torch.manual_seed(0)
    return [kind(8, 12, 2, 3).inference(X, graph) for kind in (GCN, GAT, MixHop)]


def trained(folder, group, **options):
    settings = resolve(dataset=str(folder), epochs=2, **RUN | options)
    epochs = fit(build_trainer(dataset_of(settings), settings, group)).epochs
    return [[epoch[key] for key in ("loss", "val_score", "feature_nodes")] for epoch in epochs]


def refusals(graph):
    data, sampler = Data(x=X, edge_index=graph, num_nodes=300), ThanosSampler(graph)
    modes = {
        "AgreementSampler": lambda: AgreementSampler(graph),
        "ClusterSampler": lambda: ClusterSampler(graph, 2),
        "fused=False": lambda: ThanosSampler(graph, fused=False),
        "static": lambda: sampler.sample([0], static=True),
        "history": lambda: History(graph),
        "induced": lambda: ThanosLoader(data, [3], subgraph_type="induced"),
        "learnable": lambda: Features(torch.nn.Parameter(X), "cpu", graph=graph).read([0]),
    }
    messages = {}
    for name, call in modes.items():
        with pytest.raises(ValueError) as refusal:
            call()
        messages[name] = str(refusal.value)
    return messages


def record(out, group):
    folder = out / "mapped"
    part, whole = Graph.open(folder, process_group=group), Graph.open(folder)
    found = {name: [draws(graph, group, name) for graph in (part, whole)] for name in SAMPLERS}
    found |= {"loader": [loaded(graph, group) for graph in (part, whole)], "inference": [*map(inferred, (part, whole))]}
    for name, options in {"gcn": {}, "exact first": {"exact_first_layer": True, "model": "sage"}}.items():
        found[name] = [trained(folder, group, partition=partition, **options) for partition in (True, False)]
    found["unequal"] = unequal_batches(part, group)
    found |= {"nodes": part.partition.nodes, "edges": part.store.held.num_edges, "refusals": refusals(part)}
    (out / f"{group.size()}-{group.rank()}.pickle").write_bytes(pickle.dumps(found))


def main(out, rank):
    warnings.simplefilter("ignore")
    layerwise._VALUES_AT_ONCE = 5000
    dist.init_process_group("gloo", f"file://{out / 'store'}", rank=rank, world_size=3)
    pair = dist.new_group([0, 1])
    for group in (dist.group.WORLD, pair)[: 1 + (rank < 2)]:
        record(out, group)
    given = RUN | {"dataset": str(out / "mapped"), "partition": True}
    train(given | {"epochs": 4}, out / "whole")
    train(given | {"epochs": 1, "partition": False}, out / "resumed")
    train({"epochs": 2, "partition": True}, out / "resumed", resume=True)
    train({"epochs": 4}, out / "resumed", resume=True)
    predict(out / "whole"), embed(out / "whole")
    if rank == 0:  # and the others are not needed
        predict(out / "whole", out / "first" / "predictions.csv", partition=False)

    def killed_in_the_third_epoch(trainer, log, epochs=run.run_epochs, **options):
        return epochs(trainer, log, 1, lambda _: len(log.epochs) == 2 and rank == 1 and os._exit(9), **options)

    run.run_epochs = killed_in_the_third_epoch
    train(given | {"epochs": 4}, out / "killed")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out, edges = tmp_path_factory.mktemp("partition"), planted()["edge_index"]
    edges[1, ::5] = 0  # a hub, so that equal shares of the edges are unequal shares of the nodes
    converted(out, edge_index=edges[:, edges.max(0) < ALONE])
    (out / "statuses").write_text(str(ranks_of(__name__, 3, out)))
    assert (out / "killed").exists(), (out / "log").read_text()
    return out


@pytest.fixture(params=[2, 3])
def ranks(out, request):
    return [pickle.loads((out / f"{request.param}-{rank}.pickle").read_bytes()) for rank in range(request.param)]


def equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_batches_and_the_policy_are_those_of_a_replicated_run(ranks, name):
    for (steps, _, stats), (expected, _, expected_stats) in (rank[name] for rank in ranks):
        equal(steps, expected)
        assert stats == pytest.approx(expected_stats) and stats.get("entropy_ratio", 0) < 1
    equal(torch.cat([rank[name][0][1] for rank in ranks]), ranks[0][name][1][1])


def test_ranges_are_balanced_by_edges(ranks, out):
    graph, edges = Graph.open(out / "mapped"), [rank["edges"] for rank in ranks]
    assert sum(edges) == graph.num_edges and np.ptp(edges) <= 30 < np.ptp([len(X[rank["nodes"]]) for rank in ranks])


def test_the_loader_yields_what_a_replicated_one_does(ranks):
    for rank in ranks:
        equal(*rank["loader"])


def test_loaders_that_look_unequally_far_ahead_stay_in_step(ranks):
    for rank in ranks:
        equal(*zip(*rank["unequal"], strict=True))


def test_each_rank_infers_its_own_nodes(ranks):
    for rank in ranks:
        own, whole = rank["inference"]
        torch.testing.assert_close(own, [logits[rank["nodes"]] for logits in whole])


@pytest.mark.parametrize("name", ["gcn", "exact first"])
def test_training_is_the_same_and_all_ranks_log_one_loss(ranks, name):
    for rank in ranks:
        np.testing.assert_allclose(*rank[name], rtol=1e-5)
    assert len({rank[name][0][0][0] for rank in ranks}) == 1


def test_other_modes_are_refused_by_name(ranks):
    assert all(name in message and "partitioned" in message for name, message in ranks[0]["refusals"].items())


def losses(run):
    return [epoch["loss"] for epoch in json.loads((run / "metrics.json").read_text())["epochs"]]


def test_a_run_resumes_exactly_even_from_a_replicated_one(out):
    assert losses(out / "resumed") == pytest.approx(losses(out / "whole"), rel=1e-6)


def test_predictions_and_embeddings_are_those_of_one_process(out):
    for alone in (out / "first" / "predictions.parquet", embed(out / "whole", out / "alone" / "embeddings.parquet")):
        pd.testing.assert_frame_equal(pd.read_parquet(out / "whole" / alone.name), pd.read_parquet(alone), atol=1e-5)


@pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")
def test_a_killed_rank_ends_the_others_and_one_process_resumes_their_policy(out):
    assert (out / "statuses").read_text() == "[1, 9, 1]"
    saved = Checkpoint.load(out / "killed")
    assert len(saved.history.epochs) == 2
    trainer = build_trainer(dataset_of(saved.settings), replace(saved.settings, partition=False))
    trainer.sampler.load_state_dict(load_policy(saved.trainer["sampler"], trainer.sampler, out / "killed"))
    assert trainer.sampler.stats()["entropy_ratio"] == pytest.approx(saved.history.epochs[-1]["entropy_ratio"], 1e-9)
    assert saved.history.epochs[-1]["entropy_ratio"] < 1
    assert len(train({}, out / "killed", resume=True)["epochs"]) == 4


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(os.environ["RANK"]))
