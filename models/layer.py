"""What the sampled pass and the layer-wise one ask of a layer."""

from collections.abc import Callable

from torch import Tensor, nn

from thanos_gnn.models.block import Block

Messages = Callable[[], tuple[Tensor, Tensor]]
"""Gives the (h, edge_weight) that a sampler learns from. It is called without gradients, and only if one does."""


class Layer(nn.Module):
    """One hop in three steps: each node `send`s a message, each target `gather`s some, and then `finish`es alone.

    The layer-wise pass takes each step once for each node, and a history stores what the first two gave.
    Without either, the sampled pass calls `forward`, which may take a cheaper way to the same output.
    """

    takes_relu = True
    """Whether ReLU and dropout come between the layer before and this one."""

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return x

    def keep(self, x: Tensor) -> Tensor | None:
        """What a node needs of its own input beside its message."""
        return None

    @staticmethod
    def gather(messages: Tensor, block: Block) -> Tensor:
        """It reads no parameter, so it can be repeated on stored messages."""
        return block.total(messages)

    def finish(self, gathered: Tensor, sent: Tensor, kept: Tensor | None, degrees: Tensor) -> Tensor:
        """The output. Each argument has a row for each target."""
        raise NotImplementedError

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Messages]:
        raise NotImplementedError

    def in_steps(self, x: Tensor, block: Block, missed: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """The output for a batch's block. From the messages, `missed` gives what a history adds to their gathering."""
        messages, rows = self.send(x, block.degrees[: x.shape[0]]), block.target_rows
        gathered = self.gather(messages, block)
        if missed is not None:
            gathered = gathered + missed(messages.detach()).to(gathered.dtype)
        return self.finish(gathered, messages[rows], self.keep(x[rows]), block.degrees[rows])
