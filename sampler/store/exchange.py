"""Sharing what each rank of a process group has learned in a step."""

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels.types import Feedback


def gather_feedback(feedback: Feedback, group: dist.ProcessGroup) -> list[Feedback]:
    """Every rank's feedback, in rank order. Their sizes differ, so this waits for the device."""
    rows, rowptr, arms, rewards, probs = feedback
    message = torch.cat([rows.new_tensor([len(rows), len(arms)]), rows, rowptr, arms, paired(rewards, probs)])
    return [_unpack(message[2:], *message[:2].tolist()) for message in gather_rows(message, group)]


def gather_rows(values: Tensor, group: dist.ProcessGroup) -> list[Tensor]:
    """Every rank's tensor, in rank order. Their lengths may differ, so this waits for the device."""
    sent = values.to(wire_of(values, group))
    lengths = torch.cat(_gather(sent.new_tensor([len(sent)], dtype=torch.int64), group)).tolist()
    padded = torch.cat([sent, sent.new_zeros(max(*lengths, 1) - len(sent), *sent.shape[1:])])
    return [rows[:length].to(values.device) for rows, length in zip(_gather(padded, group), lengths, strict=True)]


def wire_of(values: Tensor, group: dist.ProcessGroup) -> torch.device:
    """The device from which `group` can send `values`."""
    return torch.device("cuda") if values.is_cpu and not _takes_cpu_tensors(group) else values.device


def paired(first: Tensor, second: Tensor) -> Tensor:
    """Two float32 in one int64."""
    return torch.stack([first, second], dim=1).flatten().view(torch.int64)


def unpaired(pairs: Tensor) -> tuple[Tensor, Tensor]:
    values = torch.empty(len(pairs), dtype=torch.int64, device=pairs.device).copy_(pairs).view(torch.float32)
    return values[0::2].clone(), values[1::2].clone()


def _takes_cpu_tensors(group: dist.ProcessGroup) -> bool:
    """By its back end for each device. One that torch chose by default has no name of its own."""
    served = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
    return served.get("cpu", "nccl") != "nccl"


def _gather(sent: Tensor, group: dist.ProcessGroup) -> list[Tensor]:
    gathered = [torch.empty_like(sent) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, sent, group)
    return gathered


def _unpack(message: Tensor, num_rows: int, num_edges: int) -> Feedback:
    sizes = [num_rows, num_rows + 1, num_edges, num_edges]
    rows, rowptr, arms, values = message[: sum(sizes)].split(sizes)
    return Feedback(rows.clone(), rowptr.clone(), arms.clone(), *unpaired(values))
