"""Everything that defines a run. Each field is also a command-line option of the same name."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from thanos_gnn.harness.errors import UserError


def _option(default: Any, help: str, least: float | None = None) -> Any:
    return field(default=default, metadata={"help": help, "least": least})


@dataclass(frozen=True)
class Settings:
    """The defaults are the Thanos authors'. `presets.resolve` adds those of a data set and a model."""

    dataset: str = _option("products-shaped", "A data set's name, a folder of CSV files, or an .npz file.")
    data_root: str = _option("data", "Where named data sets are kept.")
    scale: float = _option(1.0, "The size of a generated graph, as a share of its full size.")
    directed: bool = _option(False, "Keep the edges' directions instead of mirroring them.")

    model: str = _option("gcn", "gcn, gat, sage, gin, mixhop or grarf.")
    hidden: int = _option(256, "The width of hidden layers.", least=1)
    heads: int = _option(4, "GAT's attention heads.", least=1)
    dropout: float = _option(0.1, "The dropout rate between layers.", least=0)
    input_dropout: float = _option(0.0, "The dropout rate of features.", least=0)
    attention_dropout: float = _option(0.0, "The dropout rate of GAT's attention.", least=0)
    exact_first_layer: bool = _option(False, "GCN: aggregate the first layer once, and sample one hop less.")
    max_field_size: int = _option(2, "GRARF: the most nodes that a receptive field gains.", least=0)
    field: str = _option("learned", "GRARF's receptive fields: learned, random or none.")
    q_head: str = _option("linear", "GRARF's Q-functions: the paper's linear, or bilinear.")
    node_vector: str = _option("sage", "What GRARF's evaluator reads of a node: sage, an encoding, or raw features.")
    constructor_lr: float = _option(0.001, "Adam's learning rate for GRARF's constructor.", least=0)

    sampler: str = _option("thanos", "vanilla, graphsage, bandit, thanos, thanos-depround or cluster.")
    fanouts: tuple[int, ...] = _option((3, 3), "Neighbours a node at each hop, such as 3,3; one hop a layer.")
    gamma: float = _option(0.4, "The share of uniform exploration.")
    eta: float = _option(0.01, "The policy's step size.")
    restart_every: int = _option(1000, "Updates between Thanos's restarts; 0 never restarts.", least=0)
    reward: str = _option("paper", "Thanos's reward: paper or normalized.")
    partitions: int = _option(0, "The cluster sampler's parts; 0 makes them about a batch in size.", least=0)

    epochs: int = _option(50, "Passes over the training nodes.", least=1)
    batch_size: int = _option(256, "Seeds a step.", least=1)
    lr: float = _option(0.001, "Adam's learning rate.", least=0)
    weight_decay: float = _option(0.0, "Adam's weight decay.", least=0)
    seed: int = _option(0, "Seeds the split, the weights and every draw.", least=0)

    device: str = _option("auto", "cpu, cuda or cuda:N; auto takes a GPU if there is one.")
    backend: str = _option("auto", "auto, triton, numba or torch.")
    host_features: bool = _option(False, "Keep features in host memory even if they fit on the GPU.")
    lookahead: int = _option(0, "Batches drawn at once, unless steps are captured; 0 chooses from their size.", least=0)
    task: str = _option("classes", "What to learn: classes, with one label a node or several.")

    def __post_init__(self) -> None:
        for name, spec in self.__dataclass_fields__.items():
            value, least = getattr(self, name), spec.metadata["least"]
            if least is not None and not least <= value < math.inf:
                raise UserError(f"{flag(name)} must be at least {least}; got {value}")
        if self.seed >= 2**32:
            raise UserError(f"--seed must be below 2^32; got {self.seed}")
        if self.exact_first_layer and (self.model != "gcn" or len(self.fanouts) < 2):
            raise UserError("--exact-first-layer needs --model gcn and at least two --fanouts")
        object.__setattr__(self, "fanouts", tuple(self.fanouts))

    def as_dict(self) -> dict[str, Any]:
        """Plain values, for JSON and checkpoints."""
        return asdict(self) | {"fanouts": list(self.fanouts)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
