"""Two gloo processes. Starting them is slow, so one launch of this file records what all of its tests examine."""

import json
import pickle
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler
from torch_geometric.data import Data
from torch_geometric.nn import GAT

from tests.launch import torchrun
from thanos_gnn.harness.training import build_trainer, default, fit, run, train
from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.presets import dataset_of, resolve
from thanos_gnn.models import GCN, History
from thanos_gnn.sampler import AgreementSampler, BanditSampler, Graph, ThanosSampler, UniformSampler
from thanos_gnn.sampler.loader import ThanosLoader

N, STEPS, RESTART_EVERY = 50, 5, 3
_generator = torch.Generator().manual_seed(0)
X = torch.randn(N, 6, generator=_generator) + 1
Y = (X[:, 0] > 1).long()
EDGES = torch.randint(N, (2, 600), generator=_generator)
GRAPH = Graph.from_edge_index(EDGES, N)
DATA = Data(x=X, y=Y, edge_index=EDGES)
NODES = torch.arange(1, 35, 2)  # 17 of them: in batches of 4, rank 0 has three and rank 1 two
RUN = {"hidden": 8, "batch_size": 10, "restart_every": 5, "device": "cpu"}  # three batches of 30 training nodes

VARIANTS = {
    "numba": (ThanosSampler, {"backend": "numba"}, False),
    "torch": (ThanosSampler, {"backend": "torch"}, False),
    "static": (ThanosSampler, {}, True),
    "unfused": (ThanosSampler, {"fused": False}, False),
    "bandit": (BanditSampler, {}, False),
}

pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")


def record_updates(group, kind, options, static):
    """Seeds overlap between ranks. Rank 1 runs out of them after the fourth step, and nobody has any in the first."""
    restarts = {"restart_every": RESTART_EVERY} if kind is ThanosSampler else {}
    sampler = kind(GRAPH, [3, 2], seed=0, process_group=group, **options, **restarts)
    steps = []
    for count in ([0, 9, 4, 12, 7], [0, 3, 15, 5, 0])[group.rank()]:
        batch = sampler.sample(range(count), static)
        sampler.update(batch, X[batch.nodes])
        steps.append((batch, sampler.log_weights()))
    return steps, sampler.stats()


def record_streams(group):
    seeds = [UniformSampler(GRAPH, [3], seed=seed, process_group=group) for seed in (7, 8)]
    samplers = [*seeds, seeds[0].frozen()]
    return [sampler.sample(range(N)).edge_ids.tolist() for sampler in samplers]


def record_resumption(group, folder):
    def advance(sampler):
        batches = [sampler.sample(range(group.rank(), 20)) for _ in range(2)]
        for batch in batches:
            sampler.update(batch, X[batch.nodes])
        return [batch.edge_ids.tolist() for batch in batches], sampler.log_weights().tolist()

    original, loaded = (ThanosSampler(GRAPH, [3, 2], seed=seed, process_group=group) for seed in (1, 2))
    advance(original)
    if group.rank() == 1:
        torch.save(original.state_dict(), folder / "state.pt")
    dist.barrier()
    loaded.load_state_dict(torch.load(folder / "state.pt"))
    return advance(original), advance(loaded)


def record_shards(group):
    def epochs(nodes=NODES, **options):
        loader = ThanosLoader(DATA, [3], nodes, batch_size=4, **options)
        return len(loader), [[batch.n_id[: batch.batch_size].tolist() for batch in loader] for _ in range(2)]

    sampler = ThanosSampler(GRAPH, [3], process_group=group)
    with pytest.raises(ValueError, match="same process_group"):
        epochs(neighbor_sampler=ThanosSampler(GRAPH, [3]), process_group=group)
    return {
        "ordered": epochs(process_group=group),
        "shuffled": epochs(process_group=group, shuffle=True),
        "given": epochs(neighbor_sampler=sampler, shuffle=True),
        "dropped": epochs(NODES[:15], process_group=group, drop_last=True),
        "split": epochs(NODES.split(13)[group.rank()], process_group=group),
        "sampler": epochs(NODES[:6], process_group=group, sampler=DistributedSampler(NODES[:6], shuffle=False)),
        "frozen": epochs(neighbor_sampler=sampler.frozen()),
        "frozen and sharded": epochs(neighbor_sampler=sampler.frozen(), process_group=group),
    }


def record_ddp(group):
    loader = ThanosLoader(DATA, [3, 2], NODES, batch_size=4, shuffle=True, process_group=group)
    model = torch.nn.parallel.DistributedDataParallel(GAT(6, 8, 2, 2))
    optimizer = torch.optim.Adam(model.parameters())
    for batch in (batch for _ in range(2) for batch in loader):
        optimizer.zero_grad()
        logits = model(batch.x, batch.edge_index)[: batch.batch_size]
        torch.nn.functional.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
        optimizer.step()
        loader.update(batch)
    return {"model": model.state_dict(), "policy": loader.node_sampler.state_dict()["policy"]}


def record_training(group, folder, **given):
    settings = resolve(dataset=str(folder / "graph.npz"), data_root=str(folder), epochs=4, **RUN | given)
    trainer = build_trainer(dataset_of(settings), settings, group)
    fit(trainer)
    return trainer.state_dict(), [seeds.tolist() for seeds in trainer.start_epoch(1)], trainer.dataset.train.tolist()


def record_history(group):
    """Rank 1 has no seeds in the second step."""
    sampler, history = AgreementSampler(GRAPH, [3, 2], seed=0, process_group=group), History(GRAPH, group)
    torch.manual_seed(0)
    model = GCN(6, 8, 2, 3)
    for seeds in (NODES[group.rank() :: 2], NODES[: 5 - 5 * group.rank()]):
        batch = sampler.sample(seeds)
        sampler.observe(model(X[batch.nodes], batch, history=history), seeds)
    return {"tables": history.state_dict()["layers"], "beliefs": sampler.beliefs, "probs": sampler.probabilities()}


def record_default(folder):
    """What this rank trained, without a pause and with one."""
    given, trainers = {"dataset": folder / "graph.npz", "hidden": 8, "batch_size": 10, "device": "cpu"}, []
    with patch.object(run, "build_trainer", lambda *own: trainers.append(build_trainer(*own)) or trainers[-1]):
        with patch.object(default, "_TRIAL_EPOCHS", 3):
            train(given | {"epochs": 3}, folder / "default-whole")
            train(given | {"epochs": 1}, folder / "default-resumed")
        train({"epochs": 3}, folder / "default-resumed", resume=True)
    return [trainer.optimizer.state_dict()["state"] for trainer in trainers[::2]]


def main(folder):
    warnings.simplefilter("ignore")
    dist.init_process_group("gloo")
    group = dist.group.WORLD
    torch.manual_seed(group.rank())
    record = {
        "updates": {name: record_updates(group, *variant) for name, variant in VARIANTS.items()},
        "streams": record_streams(group),
        "resumption": record_resumption(group, folder),
        "shards": record_shards(group),
        "ddp": record_ddp(group),
        "training": {model: record_training(group, folder, model=model) for model in ("gcn", "gat")},
        "tasks": {task: record_training(group, folder, task=task, patience=1) for task in ("regression", "links")},
        "history": record_history(group),
        "default": record_default(folder),
    }
    (folder / f"rank-{group.rank()}").write_bytes(pickle.dumps(record))
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    np.savez(folder / "graph.npz", x=X.numpy(), edge_index=EDGES.numpy(), y=Y.numpy())
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    """For each kind of record, rank 0's and rank 1's."""
    torchrun("-m", __name__, folder)
    first, second = (pickle.loads((folder / f"rank-{rank}").read_bytes()) for rank in range(2))
    return {name: (first[name], second[name]) for name in first}


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def learned(state):
    return [state["model"], state["optimizer"]["state"], state["sampler"]["policy"]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_update_applies_every_ranks_rewards_in_order_as_one_tick(ranks, variant):
    kind, options, _ = VARIANTS[variant]
    (first, first_stats), (second, second_stats) = (updates[variant] for updates in ranks["updates"])
    alone = kind(GRAPH, [3, 2], **options)
    for step, ((batch_0, policy_0), (batch_1, policy_1)) in enumerate(zip(first, second, strict=True), 1):
        for batch in (batch_0, batch_1):
            alone.update(batch, X[batch.nodes])
        if kind is ThanosSampler and step == RESTART_EVERY:
            alone.set_log_weights(torch.zeros(GRAPH.num_edges))
        assert_same(policy_0, policy_1)
        assert_same(policy_0, alone.log_weights())
    assert policy_0.any() and first_stats["updates"] == second_stats["updates"] == STEPS


def test_every_rank_seed_and_view_has_its_own_stream(ranks):
    first, second = ranks["streams"]
    assert len({tuple(draw) for draw in first + second}) == 6


def test_state_saved_on_one_rank_continues_every_ranks_stream(ranks):
    (original_0, loaded_0), (original_1, loaded_1) = ranks["resumption"]
    assert loaded_0 == original_0 and loaded_1 == original_1 and original_0[0] != original_1[0]


@pytest.mark.parametrize("name", ["ordered", "shuffled", "given", "frozen and sharded"])
def test_the_loader_shards_each_epoch_into_equally_many_steps(ranks, name):
    (length_0, epochs_0), (length_1, epochs_1) = (shards[name] for shards in ranks["shards"])
    assert length_0 == length_1 == 3
    shares = []
    for first, second in zip(epochs_0, epochs_1, strict=True):
        assert [len(seeds) for seeds in first + second] == [4, 4, 1, 4, 4, 0]
        assert sorted(seed for seeds in first + second for seed in seeds) == NODES.tolist()
        shares.append({seed for seeds in first for seed in seeds})
    assert (shares[0] != shares[1]) == (name in ("shuffled", "given"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dropped", [[[1, 5, 9, 13]], [[3, 7, 11, 15]]]),
        ("split", [[[1, 3, 5, 7], [9, 11, 13, 15], [17, 19, 21, 23], [25]], [[27, 29, 31, 33], [], [], []]]),
        ("sampler", [[[1, 5, 9]], [[3, 7, 11]]]),
        ("frozen", [[seeds.tolist() for seeds in NODES.split(4)]] * 2),
    ],
)
def test_the_loader_respects_the_callers_own_division(ranks, name, expected):
    assert [shards[name] for shards in ranks["shards"]] == [(len(own), [own, own]) for own in expected]


def test_a_stock_model_under_ddp_steps_through_empty_batches(ranks):
    first, second = ranks["ddp"]
    assert_same(first, second)
    assert first["policy"]["updates"] == 6 and first["policy"]["log_weights"].any()
    assert all(weight.isfinite().all() for weight in first["model"].values())


@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_the_trainer_keeps_ranks_alike_on_unequal_numbers_of_batches(ranks, model):
    (state_0, seeds_0, train), (state_1, seeds_1, _) = (training[model] for training in ranks["training"])
    assert [len(seeds) for seeds in seeds_0 + seeds_1] == [10, 10, 10, 0]
    assert sorted(seed for seeds in seeds_0 + seeds_1 for seed in seeds) == train
    assert_same(learned(state_0), learned(state_1))
    assert state_0["sampler"]["policy"]["log_weights"].any()


@pytest.mark.parametrize("task", ["regression", "links"])
def test_every_task_keeps_ranks_alike(ranks, task):
    (state_0, seeds_0, train), (state_1, seeds_1, _) = (tasks[task] for tasks in ranks["tasks"])
    assert sorted(seed for seeds in seeds_0 + seeds_1 for seed in seeds) == train
    assert_same(learned(state_0), learned(state_1))
    assert state_0["sampler"]["policy"]["log_weights"].any()


def test_ranks_hold_one_history_and_one_set_of_beliefs(ranks):
    first, second = ranks["history"]
    assert_same(first, second)
    assert first["tables"][1]["latest"][NODES].any(1).all() and (first["beliefs"][NODES] != 1 / 3).any(1).all()


@pytest.mark.slow
def test_the_command_resumes_under_torchrun_to_the_same_result(ranks, folder):
    command = ["-m", "thanos_gnn.harness", "train", "--out", folder / "run"]
    options = [f"--{name.replace('_', '-')}={value}" for name, value in RUN.items()]
    torchrun(*command, "--dataset", folder / "graph.npz", "--data-root", folder, "--epochs=2", *options)
    output = torchrun(*command, "--resume", "--epochs=4")
    assert output.count("resuming after epoch 2") == output.count("epoch 4/4") == 1
    assert len(json.loads((folder / "run" / "metrics.json").read_text())["epochs"]) == 4
    uninterrupted = ranks["training"][0]["gcn"][0]
    assert_same(learned(Checkpoint.load(folder / "run").trainer), learned(uninterrupted))


def test_the_default_model_takes_one_preset_on_all_ranks_and_resumes_exactly(ranks, folder):
    assert_same(*ranks["default"])
    whole, resumed = ranks["default"][0]
    assert_same(whole, resumed)
    assert Checkpoint.load(folder / "default-whole").settings.history


if __name__ == "__main__":
    main(Path(sys.argv[1]))
