"""Everything that defines a run. Each field is also a command-line option of the same name."""

import math
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from thanos_gnn.harness.datasets import Layout
from thanos_gnn.harness.datasets.dataset import FILES
from thanos_gnn.harness.errors import UserError, look_up
from thanos_gnn.models.catalog import MODELS
from thanos_gnn.sampler import support

LAYOUT = tuple(Layout.__dataclass_fields__)


def _option(default: Any, help: str, least: float | None = None, bits: int = 0, unset: str = "none") -> Any:
    """Its numbers have to fit in `bits`, if given. `unset` is what `--help` shows for an empty default."""
    return field(default=default, metadata={"help": help, "least": least, "bits": bits, "unset": unset})


@dataclass(frozen=True)
class Settings:
    """The defaults are the Thanos authors'. `presets.resolve` adds those of a data set and a model."""

    dataset: str = _option("products-shaped", "A data set's name, a folder of tables or from convert, or an .npz.")
    data_root: str = _option("data", "Where named data sets are kept.")
    scale: float = _option(1.0, "The size of a generated graph, as a share of its full size.")
    directed: bool = _option(False, "Keep the edges' directions instead of mirroring them.")

    model: str = _option("gcn", "residual, gcn, gat, sage (or graphsage), gin, mixhop or grarf.")
    layers: int = _option(0, "0 gives one for each fan-out. With --history there may be more.", least=0, bits=10)
    hidden: int = _option(256, "The width of hidden layers.", least=1, bits=31)
    heads: int = _option(4, "GAT's attention heads.", least=1, bits=31)
    dropout: float = _option(0.1, "The dropout rate between layers.", least=0)
    input_dropout: float = _option(0.0, "The dropout rate of features.", least=0)
    attention_dropout: float = _option(0.0, "The dropout rate of GAT's attention.", least=0)
    smoothing: float = _option(0.0, "residual: the share of the neighbours' mean in each layer's output.", least=0)
    layer_norm: bool = _option(True, "residual: normalise each layer's output.")
    exact_first_layer: bool = _option(False, "GCN, sage, gin: aggregate the first layer once, and sample one hop less.")
    max_field_size: int = _option(2, "GRARF: the most nodes that a receptive field gains.", least=0)
    field: str = _option("learned", "GRARF's receptive fields: learned, agreement, random or none.")
    q_head: str = _option("linear", "GRARF's Q-functions: the paper's linear, or bilinear.")
    node_vector: str = _option("sage", "What GRARF's evaluator reads of a node: sage, an encoding, or raw features.")
    constructor_lr: float = _option(0.001, "Adam's learning rate for GRARF's constructor.", least=0)

    sampler: str = _option("thanos", f"One of {', '.join(support.SAMPLERS)}.")
    fanouts: tuple[int, ...] = _option((3, 3), "Neighbours a node at each hop, such as 3,3.", bits=63)
    gamma: float = _option(0.4, "The share of uniform exploration.")
    eta: float = _option(0.01, "The policy's step size.")
    restart_every: int = _option(1000, "Updates between Thanos's restarts; 0 never restarts.", least=0)
    reward: str = _option("paper", "Thanos's reward: paper or normalized. Both learn to avoid unusual neighbours.")
    partitions: int = _option(0, "The cluster sampler's parts; 0 makes them about a batch in size.", least=0)

    epochs: int = _option(50, "Passes over the training nodes.", least=1)
    batch_size: int = _option(256, "Seeds a step.", least=1, bits=63)
    lr: float = _option(0.001, "Adam's learning rate.", least=0)
    lr_decay: float = _option(1.0, "What multiplies the learning rate after each epoch.", least=0)
    weight_decay: float = _option(0.0, "Adam's weight decay.", least=0)
    seed: int = _option(0, "Seeds the split, the weights and every draw.", least=0, bits=32)

    device: str = _option("auto", "cpu, cuda or cuda:N; auto takes a GPU if there is one.")
    backend: str = _option("auto", "auto, triton, numba or torch.")
    host_features: bool = _option(False, "Keep features in host memory even if they fit on the GPU.")
    lookahead: int = _option(0, "Batches drawn at once, unless steps are captured; 0 chooses from their size.", least=0)

    task: str = _option("classes", "What to learn: classes (one a node, or several), regression or links.")
    metric: str = _option("", "What chooses the best epoch and is reported, such as roc_auc.", unset="the task's")
    class_weights: str = _option("none", "balanced makes rare classes count as much as common ones in the loss.")
    patience: int = _option(0, "Stop after so many epochs with no better validation score; 0 never does.", least=0)
    split: int = _option(0, "Which split to take from a file that has several, counted from 0.", least=0)

    nodes: str = _option("", "The table of nodes.", unset="nodes.* in --dataset")
    edges: str = _option("", "The table of edges.", unset="edges.* in --dataset")
    id_column: str = _option("", "The nodes' ids.", unset="id")
    label_column: str = _option("", "What to predict.", unset="label")
    edge_columns: str = _option("", "The two ends of an edge: SOURCE,TARGET.", unset="source,target and the like")
    time_column: str = _option("", "The edges' times, or none.", unset="time, timestamp, date and the like")
    features: str = _option("", "The only columns to use as features, with commas between.", unset="all others")
    categories: str = _option("", "Columns to read as categories, even if they look like numbers or names.")
    ignore: str = _option("", "Columns to leave out.")
    date_format: str = _option("", "As for strptime, such as %d/%m/%Y.", unset="the only one that fits")
    literal_labels: bool = _option(False, "Take every label for a class, even NULL, NA or 3.71.")

    history: bool = _option(
        False, "Store each node's sum over all neighbours once an epoch, and sample only the change."
    )
    parts_per_batch: int = _option(20, "The cluster sampler mixes the seeds of so many random parts.", least=1, bits=63)
    compatibility: bool = _option(False, "Agreement: favour the classes that edges tend to join, alike or not.")
    partition: bool = _option(False, "Under torchrun, each rank holds only a range of a converted graph's nodes.")

    labels: str = _option("", "A table of labels as of a date: an id, a time and a label in each row.")
    two_sided: bool = _option(False, "An edge's ends are of different kinds, such as users and items.")
    one_sided: bool = _option(False, "An id is the same node at either end of an edge.")
    source_nodes: str = _option("", "With two sides, the table of the sources.")
    target_nodes: str = _option("", "With two sides, the table of the targets.")
    temporal_strategy: str = _option("uniform", "Which earlier edges to draw: uniform, or the last.")
    foresight: float = _option(0.0, "With --labels, the weight of learning what happens to a node next.", least=0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "fanouts", tuple(self.fanouts))
        object.__setattr__(self, "model", "sage" if self.model == "graphsage" else self.model)
        for name, spec in self.__dataclass_fields__.items():
            value, least, bits = getattr(self, name), spec.metadata["least"], spec.metadata["bits"]
            if isinstance(value, os.PathLike):  # a checkpoint holds only plain values
                object.__setattr__(self, name, os.fspath(value))
            if least is not None and not least <= value < math.inf:
                raise UserError(f"{flag(name)} must be at least {least}; got {value}")
            if bits and (most := max(value, default=0) if isinstance(value, tuple) else value) >= 2**bits:
                raise UserError(f"{flag(name)} must be below 2^{bits}; got {most}")
        if refusal := support.refusal(*self.parts):
            _, *others = self.parts
            fitting = [name for name, model in MODELS.items() if not support.refusal(model.part, *others)]
            raise UserError(f"{refusal}; use --model {' or '.join(fitting)}" if fitting else refusal)
        if self.precomputes and self.depth < 2:
            option = flag("history" if self.history else "exact_first_layer")
            raise UserError(f"{option} needs at least two {'--layers' if self.layers else '--fanouts'}")
        if self.depth - self.precomputes > len(self.fanouts) and not self.history:
            raise UserError(f"--layers {self.layers} needs {self.depth - self.precomputes} --fanouts, or --history")
        if self.lr_decay > 1:
            raise UserError(f"--lr-decay must be at most 1; got {self.lr_decay}")
        look_up("--temporal-strategy", self.temporal_strategy, dict.fromkeys(("uniform", "last")))
        look_up("--class-weights", self.class_weights, dict.fromkeys(("none", "balanced")))
        if self.class_weights != "none" and self.task != "classes":
            raise UserError(f"--class-weights does not apply to --task {self.task}; leave it out")
        object.__setattr__(self, "metric", self.metric.lower().replace("-", "_"))

    @property
    def parts(self) -> list[support.Part]:
        """What these settings ask for, each under the name of its option. The model is the first."""
        modes = {
            "history": support.HISTORY,
            "exact_first_layer": support.EXACT_FIRST_LAYER,
            "partition": support.PARTITIONED,
        } | ({"attention_dropout": support.ATTENTION_DROPOUT} if self.model == "gat" else {})
        return [
            look_up("model", self.model, MODELS).part.called(f"--model {self.model}"),
            look_up("sampler", self.sampler, support.SAMPLERS).part.called(f"--sampler {self.sampler}"),
            support.TASKS.get(self.task, support.OTHER_TASK).called(f"--task {self.task}"),
            *(part.called(flag(name)) for name, part in modes.items() if getattr(self, name)),
        ]

    @property
    def depth(self) -> int:
        """How many hops the network reaches."""
        return self.layers * getattr(MODELS[self.model], "hops_per_layer", 1) or len(self.fanouts)

    @property
    def precomputes(self) -> bool:
        """Whether the first layer is exact, as history makes it too where the model allows."""
        allowed = not support.refusal(support.EXACT_FIRST_LAYER, MODELS[self.model].part)
        return self.exact_first_layer or (self.history and allowed)

    @property
    def drawn_fanouts(self) -> tuple[int, ...]:
        """Those of the hops that the network reads."""
        return self.fanouts[: self.depth - self.precomputes]

    @property
    def layout(self) -> Layout:
        return Layout(**{name: getattr(self, name) for name in LAYOUT})

    def moved(self, given: dict[str, Any]) -> "Settings":
        """With `given` changes. In another `dataset` folder, tables are looked for under the names that they had."""
        tables: dict[str, Any] = {}
        for stem in FILES:
            if "dataset" in given and stem not in given:
                same_name = Path(given["dataset"], Path(getattr(self, stem)).name)
                tables[stem] = str(same_name.absolute()) if getattr(self, stem) and same_name.exists() else ""
            elif "dataset" not in given and given.get(stem):  # from the working folder, and never from the run's
                tables[stem] = str(Path(given[stem]).expanduser().absolute())
                if not Path(self.dataset).is_dir():
                    tables["dataset"] = str(Path(tables[stem]).parent)
        return replace(self, **given | tables)

    def as_dict(self) -> dict[str, Any]:
        """Plain values, for JSON and checkpoints."""
        return asdict(self) | {"fanouts": list(self.fanouts)}


def names_data(given: dict[str, Any]) -> bool:
    """Whether these options say what to read."""
    return not given.keys().isdisjoint(("dataset", *FILES))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
