"""Sharing one update's rewards among the ranks of a process group."""

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels.backend import Feedback


def gather_feedback(own: Feedback, group: dist.ProcessGroup) -> list[Feedback]:
    """Every rank's feedback, in rank order. Their sizes differ, so this waits for the device."""
    home = own.arms.device
    wire = torch.device("cuda") if home.type == "cpu" and not _takes_cpu_tensors(group) else home
    values = torch.stack([own.rewards, own.probs], dim=1).view(torch.int64).flatten()
    message = torch.cat([own.rows, own.rowptr, own.arms, values]).to(wire)
    sizes = torch.stack(_gather(message.new_tensor([len(own.rows), len(own.arms)]), group)).tolist()
    longest = max(2 * rows + 1 + 2 * edges for rows, edges in sizes)
    messages = _gather(torch.nn.functional.pad(message, (0, longest - len(message))), group)
    return [_unpack(message.to(home), *size) for message, size in zip(messages, sizes, strict=True)]


def _takes_cpu_tensors(group: dist.ProcessGroup) -> bool:
    """By its back end for each device. One that torch chose by default has no name of its own."""
    served = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
    return served.get("cpu", "nccl") != "nccl"


def _gather(own: Tensor, group: dist.ProcessGroup) -> list[Tensor]:
    gathered = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, own, group)
    return gathered


def _unpack(message: Tensor, num_rows: int, num_edges: int) -> Feedback:
    sizes = [num_rows, num_rows + 1, num_edges, num_edges]
    rows, rowptr, arms, values = (part.clone() for part in message[: sum(sizes)].split(sizes))
    pairs = values.view(torch.float32)
    return Feedback(rows, rowptr, arms, pairs[0::2].contiguous(), pairs[1::2].contiguous())
