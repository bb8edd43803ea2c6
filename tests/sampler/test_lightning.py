"""The loaders under the real Lightning. Run as a script, this file is one rank of the DDP tests."""

import os
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from torch.utils.data import DistributedSampler
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader
from torch_geometric.nn import GraphSAGE

from tests.graphs import random_edges
from tests.launch import torchrun
from thanos_gnn.sampler.loader import PygSampler, ThanosLinkLoader, ThanosLoader

lightning = pytest.importorskip("lightning")  # `make gpu` installs nothing
DATA = Data(x=1 + torch.randn(60, 4, generator=torch.Generator().manual_seed(0)), edge_index=random_edges())
WAYS = ["nodes", "links", "hooks", "group", "own sampler"]
FABRIC_WAYS = ["nodes", "links", "own sampler"]
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 1}
pytestmark = pytest.mark.filterwarnings("ignore")


class Module(lightning.LightningModule):
    """It notes the inputs of each stage, and teaches `self.learner`, which is the object that the user holds."""

    def __init__(self, learner=None):
        super().__init__()
        self.gnn, self.learner, self.seen = GraphSAGE(4, 4, 2), learner, {"train": {}, "val": []}

    def training_step(self, batch):
        self.seen["train"].setdefault(self.current_epoch, []).extend(batch.input_id.tolist())
        self.seen["drew"] = self.trainer.train_dataloader.dataset is getattr(self.learner, "dataset", None)
        self.learner.update(batch)
        return self.gnn(batch.x, batch.edge_index).square().sum()

    def validation_step(self, batch):
        self.seen["val"] += batch.input_id.tolist()

    def predict_step(self, batch):
        return batch.input_id

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)


class WithHooks(Module):
    def train_dataloader(self):
        self.learner = loader("nodes", shuffle=True)
        return self.learner


class WithPolicy(Module):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["sampler"] = self.learner.node_sampler.state_dict()

    def on_load_checkpoint(self, checkpoint):
        self.learner.node_sampler.load_state_dict(checkpoint["sampler"])


def loader(way, **options):
    if way == "own sampler":
        shuffle, rank = options.pop("shuffle", False), int(os.environ["RANK"])
        options["sampler"] = DistributedSampler(range(48), 2, rank, shuffle)
    if way == "links":
        return ThanosLinkLoader(
            DATA, edge_label_index=DATA.edge_index[:, :48], neg_sampling="binary", **_sized(options)
        )
    return ThanosLoader(DATA, input_nodes=range(48), **_sized(options))


def _sized(options):
    return {"num_neighbors": [2, 2], "batch_size": 5} | options


def trainer(**options):
    return lightning.Trainer(accelerator="cpu", **QUIET | {"max_epochs": 2, "enable_checkpointing": False} | options)


def run(way, **options):
    """Fit, validate and predict. Unless it is given one, each rank's loader has another seed."""
    group = {"process_group": torch.distributed.group.WORLD} if way == "group" else {}
    training = None if way == "hooks" else loader(way, shuffle=True, policy="thanos", **group)
    module, fitter = (WithHooks if way == "hooks" else Module)(training), trainer(**options)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "an epoch passed|each rank learns")
        fitter.fit(module, training, loader(way, policy="uniform", **group))
    sampler = module.learner.dataset.sampler
    evaluation, module.seen["val"] = loader(way, neighbor_sampler=sampler.frozen(), **group), []
    fitter.validate(module, evaluation, verbose=False)
    predicted = torch.cat(fitter.predict(module, evaluation)).tolist()
    return module.seen | {"predicted": predicted, "state": sampler.state_dict()["policy"]}


def run_split(adapter):
    """Each rank has inputs of its own, and nothing but DDP itself knows of the others."""
    nodes, sampler = torch.arange(48)[int(os.environ["RANK"]) :: 2], PygSampler(DATA, [2, 2])
    training = NodeLoader(DATA, sampler, nodes, batch_size=5)
    training = training if adapter else ThanosLoader(DATA, None, nodes, neighbor_sampler=sampler, batch_size=5)
    fitter = trainer(strategy="ddp", devices=2, use_distributed_sampler=False)
    fitter.fit(Module(sampler if adapter else training), training)
    return sampler.sampler.log_weights()


def run_apart():
    """Each rank has a graph of its own, whose policy is of no use to the other."""
    data = Data(x=DATA.x, edge_index=DATA.edge_index[:, : 100 * (1 + int(os.environ["RANK"]))])
    training = ThanosLoader(data, [1, 1], batch_size=20)
    trainer(strategy="ddp", devices=2, use_distributed_sampler=False).fit(Module(training), training)
    return training.node_sampler.process_group is None and bool(training.node_sampler.log_weights().any())


def run_fabric(way):
    """As the manual has it."""
    fabric, own, seen = lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2), loader(way, shuffle=True), []
    fabric.launch()
    for batch in fabric.setup_dataloaders(own):
        seen += batch.input_id.tolist()
        own.update(batch)
    return seen, own.dataset.sampler.log_weights()


def warnings_of_a_lone_learner():
    own = loader("nodes")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        own.update(own([0])), own.update(own([1]))
    return [str(warning.message) for warning in caught]


def assert_each_input_once(ranks):
    for stage in (lambda r: r["train"][0], lambda r: r["train"][1], lambda r: r["val"], lambda r: r["predicted"]):
        assert sorted(i for rank in ranks for i in stage(rank)) == list(range(48))
    for rank in ranks:
        assert rank["drew"] and rank["train"][0] != rank["train"][1] and rank["state"]["log_weights"].any()
        torch.testing.assert_close(rank["state"], ranks[0]["state"], rtol=0, atol=0)


@pytest.mark.parametrize("way", WAYS[:3])
def test_one_process(way):
    assert_each_input_once([run(way)])


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun("-m", __name__, folder)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_two_ranks_share_the_inputs_and_one_policy(ranks, way):
    assert_each_input_once([rank[way] for rank in ranks])
    assert len(ranks[0][way]["train"][0]) == 24 and ranks[0][way]["state"]["updates"] == 10


@pytest.mark.slow
def test_ranks_that_split_the_inputs_themselves_learn_one_policy_or_are_told(ranks):
    for one, other in zip(*(rank["split"] for rank in ranks), strict=True):
        assert one.any() and torch.equal(one, other)
    (notice,) = ranks[0]["alone"]
    assert "policy of its own" in notice and "process_group" in notice


@pytest.mark.slow
def test_ranks_with_different_graphs_learn_a_policy_each(ranks):
    assert all(rank["apart"] for rank in ranks)


@pytest.mark.slow
def test_fabric_shares_the_inputs_and_one_policy(ranks):
    for (seen, one), (rest, other) in zip(*(rank["fabric"] for rank in ranks), strict=True):
        assert sorted(seen + rest) == list(range(48)) and one.any() and torch.equal(one, other)


@pytest.mark.slow
@patch.dict(os.environ, MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
def test_a_policy_that_ddp_spawn_would_lose_is_refused():
    training = loader("nodes")
    with pytest.raises(torch.multiprocessing.ProcessRaisedException, match=r"would be lost: use strategy='ddp'"):
        trainer(strategy="ddp_spawn", devices=1).fit(Module(training), training)
    fitter = trainer(strategy="ddp_spawn", devices=1)
    fitter.fit(WithHooks())
    assert fitter.state.finished


def test_a_checkpoint_resumes_the_policy_and_the_order(tmp_path):
    def fit(**resuming):
        module = WithPolicy(loader("nodes", shuffle=True, seed=0))
        saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
        trainer(callbacks=saving, enable_checkpointing=True).fit(module, module.learner, **resuming)
        return module

    whole, resumed = fit(), fit(ckpt_path=tmp_path / "epoch=0.ckpt")
    assert resumed.seen["train"] == {1: whole.seen["train"][1]}
    assert torch.equal(resumed.learner.node_sampler.log_weights(), whole.learner.node_sampler.log_weights())


def test_a_module_that_never_updates_the_policy_that_it_asked_for_is_told():
    with pytest.warns(UserWarning, match="an epoch passed"):
        trainer().fit(Module(loader("nodes")), loader("nodes", policy="thanos"))


@pytest.mark.parametrize("links", [False, True])
def test_pygs_data_modules_take_a_pyg_sampler(links):
    from torch_geometric.data.lightning import LightningLinkData, LightningNodeData

    sampler, options = PygSampler(DATA, [2, 2]), {"batch_size": 5, "eval_loader_kwargs": {"num_neighbors": [-1, -1]}}
    if links:
        edges = DATA.edge_index[:, :48]
        data = LightningLinkData(DATA, edges, input_val_edges=edges, link_sampler=sampler, **options)
    else:
        data = LightningNodeData(
            DATA, torch.arange(48), input_val_nodes=torch.arange(48), node_sampler=sampler, **options
        )
    module = Module(sampler)
    trainer().fit(module, datamodule=data)
    assert sorted(module.seen["train"][1]) == list(range(48)) and sampler.num_neighbors == [2, 2]
    assert sampler.sampler.stats()["updates"] == 20 and sampler.sampler.log_weights().any()


if __name__ == "__main__":
    results = {way: run(way, strategy="ddp", devices=2) for way in WAYS}
    results |= {"split": [run_split(False), run_split(True)], "fabric": [run_fabric(way) for way in FABRIC_WAYS]}
    results |= {"alone": warnings_of_a_lone_learner(), "apart": run_apart()}
    torch.save(results, Path(sys.argv[1]) / f"{torch.distributed.get_rank()}.pt")
