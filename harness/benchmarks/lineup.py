"""Who is timed in each part of `bench-sampling`."""

import sys
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch

from thanos_gnn.harness.benchmarks import compiling, contenders, peer_pyg, peers
from thanos_gnn.harness.benchmarks.runner import Case
from thanos_gnn.harness.benchmarks.serve import UNSUPPORTED
from thanos_gnn.harness.benchmarks.streams import Job, once
from thanos_gnn.harness.benchmarks.workloads import (
    EPOCHS,
    MODE_WORKLOADS,
    POLICIES,
    WORKLOADS,
    Workload,
    seed_batches,
    seeded_log_weights,
    timed_backends,
)
from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.training import dataset_of, resolve
from thanos_gnn.sampler.store.folder import write_folder

DRAW, DRAW_MANY, LOADER, GATHER, REUSE = "draw", "draw many", "loader", "draw and gather", "draw and gather, reusing"
"""Tasks. In the last two a peer's bare sampler stands for a loader: it gathers into a new tensor, or a kept one."""


class Peer(NamedTuple):
    library: str
    home: str
    """The name of its environment."""
    packages: tuple[str, ...]
    adapter: str
    forms: dict[str, tuple[str, ...]]
    """For each type of device that it can run on."""
    policies: tuple[str, ...] = ("uniform",)


_IDS, _BOTH = ("int32", "int64"), ("uniform", "weighted")
_PYG = "pyg", ("torch_geometric", "pyg_lib")
_DGL = "dgl", ("dgl",)
_DGL_FORMS: dict[str, tuple[str, ...]] = {
    "cpu": ("fused int64", "unfused int32", "operators int32"),
    "cuda": ("unfused int32", "unfused int64", "operators int32"),
}


def _anywhere(*forms: str) -> dict[str, tuple[str, ...]]:
    return {"cpu": forms, "cuda": forms}


SAMPLERS = (
    Peer("pyg-lib", "pyg", ("pyg_lib",), "peer_pyg:pyg_lib", {"cpu": _IDS}, _BOTH),
    Peer("DGL", *_DGL, "peer_dgl:neighbor_sampler", _DGL_FORMS, _BOTH),
    Peer("GraphBolt", *_DGL, "peer_dgl:graphbolt", _anywhere("int32"), _BOTH),
    Peer("WholeGraph", "wholegraph", ("pylibwholegraph",), "peer_wholegraph:one_hop_operators", {"cuda": _IDS}, _BOTH),
)
SHARED_SAMPLER = Peer("GraphBolt", *_DGL, "peer_dgl:graphbolt", _anywhere("int32"), ("shared",))
SLOW_SAMPLER = Peer("torch-sparse", "pyg", ("torch_sparse",), "peer_pyg:torch_sparse", {"cpu": ("int64",)})
PYG_LOADER = Peer("PyG", *_PYG, "", {"cpu": ("main process", "workers")})
TRAINERS = (
    Peer("PyG", *_PYG, "peer_pyg:training", {"cpu": ("trim_to_layer", "aggregate first", "aggregate first, CSR")}),
    Peer("DGL", *_DGL, "peer_dgl:training", _anywhere("own layers", "aggregate first")),
    Peer("GraphBolt", *_DGL, "peer_dgl:graphbolt_training", _anywhere("aggregate first"), ("uniform", "shared")),
)


@dataclass(frozen=True)
class Lineup:
    """Makes the cases of each part. Ours come first."""

    given: dict[str, Any]
    device: torch.device
    environments: Path
    """The folder of the peers'."""
    folder: Path
    """In the format of the store, whose arrays any NumPy can read."""
    num_features: int
    num_classes: int

    @property
    def has_peers(self) -> bool:
        return any(self._python(peer).is_file() for peer in (*SAMPLERS, SLOW_SAMPLER))

    def save(self, dataset: Dataset, with_graph: bool) -> None:
        """Fill `folder` with each workload's seeds, and with what a worker needs that cannot load the data set."""
        arrays = {name: seed_batches(dataset.train, workload.batch_size) for name, workload in WORKLOADS.items()}
        if with_graph:
            weights = seeded_log_weights("learned", dataset.graph.num_edges).exp_()
            arrays |= {"weights": weights, "x": dataset.x, "y": dataset.y}
        write_folder(self.folder, dataset.graph if with_graph else None, arrays)

    def sampling(self, workload: str) -> list[Case]:
        cases = [
            self.ours(DRAW, contenders.sampling, policy, backend, workload=workload)
            for backend, policy in product(timed_backends(self.device), POLICIES)
        ]
        cases += [self.ours(DRAW_MANY, contenders.sampling_many, policy, workload=workload) for policy in POLICIES]
        for peer in (*SAMPLERS, SLOW_SAMPLER):
            cases += self._theirs(peer, DRAW, peers.sampling, workload)
        return cases

    def loading(self, workload: str) -> list[Case]:
        # On a GPU, torch's allocator reuses memory for everyone.
        gathers = {GATHER: "new"} | ({REUSE: "reused"} if self.device.type == "cpu" else {})
        theirs = self._pyg_loaders(LOADER, "nodes", WORKLOADS[workload])
        for peer, (task, memory) in product((*SAMPLERS, SHARED_SAMPLER), gathers.items()):
            theirs += self._theirs(peer, task, peers.sampling, workload, gather=memory)
        policies = "uniform", "shared", "learned"
        ours = [self.ours(LOADER, contenders.loading, policy, workload=workload) for policy in policies]
        # One process an environment, and so one copy of the features.
        return ours + [replace(case, process="peers") for case in theirs]

    def modes(self, mode: str) -> list[Case]:
        """PyG samples these only on a CPU, so its loader runs there even beside ours on a GPU."""
        cases, on_cpu = [], replace(self, device=torch.device("cpu"))
        for size, workload in MODE_WORKLOADS.items():
            task = f"{LOADER}, {size}"
            job = partial(contenders.loading_mode, folder=str(self.folder), mode=mode, **workload._asdict())
            cases += [self.ours(task, job, policy) for policy in ("uniform", "learned")]
            if mode == "links":
                cases.append(self.ours(f"{task}, excluding", job, "uniform", exclude="both"))
            cases += on_cpu._pyg_loaders(task, mode, workload)
        return cases

    def _pyg_loaders(self, task: str, mode: str, workload: Workload) -> list[Case]:
        job = partial(peer_pyg.loading, folder=str(self.folder), mode=mode, **workload._asdict())
        cases = self._theirs(PYG_LOADER, task, job, "paper")
        return [replace(case, job=partial(job, form=case.labels["form"])) for case in cases]

    def epoch(self, part: str) -> list[Case]:
        settings, (model, workload, policies, apart) = resolve(**self.given), EPOCHS[part]
        cases = [
            replace(self.ours("epoch", contenders.training, policy, model=model, workload=workload), process=policy)
            for policy in policies
        ]
        sizes = [self.num_features, *[settings.hidden] * (len(WORKLOADS[workload].fanouts) - 1), self.num_classes]
        network = {"model": model, "sizes": sizes, "dropout": settings.dropout, "lr": settings.lr}
        for peer in TRAINERS:
            theirs = self._theirs(peer, "epoch", peers.stepping, workload, **network)
            cases += [case for case in theirs if case.labels["policy"] in policies]
        return cases if apart else [replace(case, process="peers" if case.packages else "ours") for case in cases]

    def growth(self) -> list[Case]:
        """On a tenth of the graph and on all of it. Training would draw further ahead in the longer epoch."""
        smaller = self.given | {"scale": float(f"{resolve(**self.given).scale / 10:.6g}")}
        tenth = replace(self, given=smaller, folder=self.folder / "tenth")
        tenth.save(dataset_of(resolve(**smaller)), with_graph=False)
        return [
            case
            for lineup in (tenth, self)
            for case in (
                lineup.ours(DRAW, contenders.sampling, "learned", workload="paper"),
                lineup.ours("training step", contenders.training, "learned", lookahead=1),
                lineup.ours("restart", contenders.restarting, draw=False),
                lineup.ours("draw after a restart", contenders.restarting, draw=True),
            )
        ]

    def hub(self) -> list[Case]:
        return [
            self.ours(task, contenders.hub, policy, present=present)
            for policy in POLICIES
            for task, present in (("without the hub", False), ("with the hub", True))
        ]

    def state(self) -> list[Case]:
        job = partial(once, contenders.policy_state, self.given)
        return [Case({"task": "policy state", "device": "cpu"}, job, python=None)]

    def compiling(self) -> list[Case]:
        job = partial(once, compiling.cpu_seconds, str(self.folder / "numba"))
        tasks = compiling.FIRST_BATCH, compiling.FIRST_UPDATE
        return [Case({"task": task, "form": "numba", "device": "cpu"}, partial(job, task)) for task in tasks]

    def ours(self, task: str, job: Job, policy: str = "", backend: str = "", **arguments: Any) -> Case:
        """`job` takes the seeds, the `given` settings, any `policy`, and `arguments`."""
        backend = backend or timed_backends(self.device)[0]
        labels = {"scale": resolve(**self.given).scale, "task": task, "form": backend, "policy": policy}
        arguments |= {"given": self.given | {"backend": backend}} | ({"policy": policy} if policy else {})
        seeds = self.folder / f"{arguments.get('workload', 'paper')}.npy"
        return Case(labels | {"device": str(self.device)}, partial(job, **arguments), seeds=seeds)

    def _theirs(self, peer: Peer, task: str, job: Job, workload: str, **more: Any) -> list[Case]:
        """One for each form and policy. On a GPU, a peer that samples on a CPU only gets one row that says so."""
        job = partial(job, adapter=f"{__package__}.{peer.adapter}", folder=str(self.folder), **more)

        def case(form: str, policy: str) -> Case:
            labels = {"task": task, "library": peer.library, "form": form, "policy": policy, "device": str(self.device)}
            work = partial(job, form=form, policy=policy, fanouts=WORKLOADS[workload].fanouts)
            return Case(labels, work, peer.library, self._python(peer), self.folder / f"{workload}.npy", peer.packages)

        if self.device.type not in ("cpu", *peer.forms):
            return [replace(case("", "uniform"), status=UNSUPPORTED)]
        return [case(*pair) for pair in product(peer.forms.get(self.device.type, ()), peer.policies)]

    def _python(self, peer: Peer) -> Path:
        """That of its environment, or failing that our own if the peer is installed beside us."""
        python = self.environments / peer.home / "bin" / "python"
        return Path(sys.executable) if not python.is_file() and all(map(find_spec, peer.packages)) else python
