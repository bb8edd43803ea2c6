"""Link prediction from a converted folder, partitioned between two gloo ranks."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import torch.distributed as dist

from tests.graphs import planted_tables
from tests.launch import torchrun
from thanos_gnn.harness.cli import app
from thanos_gnn.harness.training import build_trainer, dataset_of, resolve
from thanos_gnn.harness.training.predict import predict

RUN = "--task=links", "--epochs=3", "--hidden=16", "--lr=0.01", "--batch-size=100", "--lookahead=3", "--device=cpu"


def command(*arguments):
    app([*map(str, arguments)], standalone_mode=False)


def couples(ends):
    return {frozenset(pair) for pair in ends.T.tolist()}


def one_epoch(folder, group):
    """With every neighbour drawn, so that any edge that could be a message is one."""
    given = {"task": "links", "sampler": "vanilla", "hidden": 4, "batch_size": 100, "lookahead": 3, "device": "cpu"}
    settings = resolve(dataset=str(folder), partition=True, **given)
    trainer = build_trainer(dataset_of(settings), settings, group)
    steps = trainer.start_epoch(1)
    messages = [trainer.batch.nodes[trainer.batch.edge_index] for _ in trainer.train_on(steps)]
    return steps, messages, trainer.graph.store.held.num_edges


def main(out):
    dist.init_process_group("gloo")
    command("train", "--dataset", out / "mapped", *RUN, "--partition", "--out", out / "partitioned")
    command("predict", "--run", out / "partitioned", "--top", 2)
    command("train", "--dataset", out / "tables", *RUN, "--out", out / "from files")
    torch.save(one_epoch(out / "mapped", dist.group.WORLD), out / f"{dist.get_rank()}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("links")
    command("convert", "--dataset", planted_tables(out / "tables"), "--task", "links", "--out", out / "mapped")
    torchrun("-m", __name__, out)
    return out


def test_it_learns_what_the_ranks_learn_from_the_files(out):
    found, expected = (json.loads((out / run / "metrics.json").read_text()) for run in ("partitioned", "from files"))
    assert found["settings"]["partition"] and found["test_score"] > 0.6
    assert found["scores"]["test"] == pytest.approx(expected["scores"]["test"], abs=1e-3)
    assert [epoch["loss"] for epoch in found["epochs"]] == pytest.approx(
        [epoch["loss"] for epoch in expected["epochs"]], rel=1e-5
    )


def test_every_training_link_is_a_message_except_in_its_own_step_and_no_other_link_ever_is(out):
    data = dataset_of(resolve(dataset=str(out / "mapped"), task="links"))
    trained, carried = [], set()
    for rank in range(2):
        steps, messages, held_edges = torch.load(out / f"{rank}.pt")
        assert 0.4 < held_edges / data.graph.num_edges < 0.6
        for examples, edges in zip(steps, messages, strict=True):
            assert not couples(edges) & couples(data.links[:, examples])
            carried |= couples(edges)
        trained += steps
    assert torch.equal(torch.cat(trained).sort().values, data.train)
    assert carried == couples(data.links[:, data.train]) < couples(data.links)


def test_the_ranks_predict_what_one_process_does(out):
    alone = predict(out / "partitioned", out / "alone" / "predictions.csv", top=2)
    pd.testing.assert_frame_equal(pd.read_csv(out / "partitioned" / alone.name), pd.read_csv(alone), atol=1e-5)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
