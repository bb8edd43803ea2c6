"""Who is timed in each part of `bench-sampling`."""

import sys
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch

from thanos_gnn.harness.benchmarks.rounds import Contender
from thanos_gnn.harness.benchmarks.serve import UNSUPPORTED
from thanos_gnn.harness.benchmarks.workloads import MODE_WORKLOADS, POLICIES, WORKLOADS, Epoch, Workload, timed_backends
from thanos_gnn.harness.training.presets import resolve

OURS = "thanos-gnn"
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
PYG_LOADER = Peer("PyG", *_PYG, "peer_pyg:loading", {"cpu": ("main process", "workers")})
TRAINERS = (
    Peer("PyG", *_PYG, "peer_pyg:training", {"cpu": ("trim_to_layer", "aggregate first", "aggregate first, CSR")}),
    Peer("DGL", *_DGL, "peer_dgl:training", _anywhere("own layers", "aggregate first")),
    Peer("GraphBolt", *_DGL, "peer_dgl:graphbolt_training", _anywhere("aggregate first"), ("uniform", "shared")),
)


@dataclass(frozen=True)
class Lineup:
    """Makes the contenders of each part, on the graph whose files are in `folder`. Ours come first."""

    given: dict[str, Any]
    device: torch.device
    peers: Path
    folder: Path

    @property
    def has_peers(self) -> bool:
        return any(self._python(peer).is_file() for peer in (*SAMPLERS, SLOW_SAMPLER))

    def sampling(self, workload: str) -> list[Contender]:
        contenders = [
            self.ours(DRAW, "sampling", policy, backend, workload=workload)
            for backend, policy in product(timed_backends(self.device), POLICIES)
        ]
        contenders += [self.ours(DRAW_MANY, "sampling_many", policy, workload=workload) for policy in POLICIES]
        for peer in (*SAMPLERS, SLOW_SAMPLER):
            contenders += self._theirs(peer, DRAW, "sampling", workload)
        return contenders

    def loading(self, workload: str) -> list[Contender]:
        # On a GPU, torch's allocator reuses memory for everyone.
        gathers = {GATHER: "new"} | ({REUSE: "reused"} if self.device.type == "cpu" else {})
        theirs = self._pyg_loaders(LOADER, "nodes", WORKLOADS[workload])
        for peer, (task, memory) in product((*SAMPLERS, SHARED_SAMPLER), gathers.items()):
            theirs += self._theirs(peer, task, "sampling", workload, gather=memory)
        ours = [self.ours(LOADER, "loading", policy, workload=workload) for policy in ("uniform", "shared", "learned")]
        # One process an environment, and so one copy of the features.
        return ours + [replace(contender, process="peers") for contender in theirs]

    def modes(self, mode: str) -> list[Contender]:
        """PyG samples these only on a CPU, so its loader runs there even beside ours on a GPU."""
        contenders, on_cpu = [], replace(self, device=torch.device("cpu"))
        for size, workload in MODE_WORKLOADS.items():
            job, task = {"folder": str(self.folder), "mode": mode, **workload._asdict()}, f"{LOADER}, {size}"
            contenders += [self.ours(task, "loading_mode", policy, **job) for policy in ("uniform", "learned")]
            if mode == "links":
                contenders.append(self.ours(f"{task}, excluding", "loading_mode", "uniform", **job, exclude="both"))
            contenders += on_cpu._pyg_loaders(task, mode, workload)
        return contenders

    def _pyg_loaders(self, task: str, mode: str, workload: Workload) -> list[Contender]:
        job, factory = (
            {"folder": str(self.folder), "mode": mode, **workload._asdict()},
            f"{__package__}.{PYG_LOADER.adapter}",
        )
        return [
            replace(c, factory=factory, arguments=job | {"form": c.labels["form"]})
            for c in self._theirs(PYG_LOADER, task, "", "paper")
        ]

    def epoch(self, epoch: Epoch, inputs: int, classes: int) -> list[Contender]:
        settings, (model, workload, policies, apart) = resolve(**self.given), epoch
        contenders = [
            replace(self.ours("epoch", "training", policy, model=model, workload=workload), process=policy)
            for policy in policies
        ]
        sizes = [inputs, *[settings.hidden] * (len(WORKLOADS[workload].fanouts) - 1), classes]
        network = {"model": model, "sizes": sizes, "dropout": settings.dropout, "lr": settings.lr}
        for peer in TRAINERS:
            theirs = self._theirs(peer, "epoch", "stepping", workload, **network)
            contenders += [contender for contender in theirs if contender.labels["policy"] in policies]
        return contenders if apart else [replace(c, process="peers" if c.packages else "ours") for c in contenders]

    def growth(self) -> list[Contender]:
        return [
            self.ours(DRAW, "sampling", "learned", workload="paper"),
            self.ours("training step", "training", "learned", ahead=False),
            self.ours("restart", "restarting", draw=False),
            self.ours("draw after a restart", "restarting", draw=True),
        ]

    def hub(self) -> list[Contender]:
        return [
            self.ours(task, "hub", policy, present=present)
            for policy in POLICIES
            for task, present in (("without the hub", False), ("with the hub", True))
        ]

    def ours(self, task: str, factory: str, policy: str = "", backend: str = "", **arguments: Any) -> Contender:
        """`factory` is a function of `contenders.py`, or "module:function" for one of another file here."""
        backend = backend or timed_backends(self.device)[0]
        labels = {"scale": resolve(**self.given).scale, "task": task, "library": OURS, "form": backend}
        arguments |= {"given": self.given | {"backend": backend}} | ({"policy": policy} if policy else {})
        return Contender(
            labels | {"policy": policy, "device": str(self.device)},
            Path(sys.executable),
            "ours",
            f"{__package__}.{factory if ':' in factory else f'contenders:{factory}'}",
            arguments,
            self.folder / f"{arguments.get('workload', 'paper')}.npy",
        )

    def _theirs(self, peer: Peer, task: str, factory: str, workload: str, **more: Any) -> list[Contender]:
        """One for each form and policy. On a GPU, a peer that samples on a CPU only gets one row that says so."""

        def contender(form: str, policy: str) -> Contender:
            labels = {"task": task, "library": peer.library, "form": form, "policy": policy, "device": str(self.device)}
            arguments: dict[str, Any] = {"adapter": f"{__package__}.{peer.adapter}", "folder": str(self.folder)}
            arguments |= {"form": form, "policy": policy, "fanouts": WORKLOADS[workload].fanouts, **more}
            name, seeds = f"{__package__}.peers:{factory}", self.folder / f"{workload}.npy"
            return Contender(labels, self._python(peer), peer.library, name, arguments, seeds, peer.packages)

        if self.device.type not in ("cpu", *peer.forms):
            return [replace(contender("", "uniform"), status=UNSUPPORTED)]
        return [contender(*pair) for pair in product(peer.forms.get(self.device.type, ()), peer.policies)]

    def _python(self, peer: Peer) -> Path:
        """That of its environment, or failing that our own if the peer is installed beside us."""
        python = self.peers / peer.home / "bin" / "python"
        return Path(sys.executable) if not python.is_file() and all(map(find_spec, peer.packages)) else python
