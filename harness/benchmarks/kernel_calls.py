"""Each operation of a back end as a call without arguments, on the tensors of a real batch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.workloads import seeded_log_weights, small_rewards
from thanos_gnn.kernels.torch_ops.rows import offsets
from thanos_gnn.kernels.types import Adjacency, Counters, Feedback, Hop, Part, Request
from thanos_gnn.sampler import Graph, UniformSampler
from thanos_gnn.sampler.policy import Policy

GAMMA, ETA, K, FEATURES = 0.4, 0.01, 3, 100


class Call(NamedTuple):
    operation: str
    run: Callable[[], Any]
    items: int
    """The edges that it yields or passes over."""
    bytes_counted: int | None = None
    """The least that must be read and written, where the call is a plain pass over memory."""


def seeded_policy(graph: Graph, ops: Any) -> Policy:
    policy = Policy(graph, ops, GAMMA)
    policy.assign(seeded_log_weights("learned", graph.num_edges).to(graph.device))
    return policy


def copy_call(graph: Graph) -> Call:
    """The yardstick of bandwidth: a copy of one float32 an edge."""
    source = torch.ones(graph.num_edges, device=graph.device)
    return Call("copy", partial(torch.empty_like(source).copy_, source), graph.num_edges, 2 * source.nbytes)


def graph_calls(policy: Policy) -> Iterator[Call]:
    """Passes over all edges. Each counts the log-weights and offsets once, and its output once."""
    graph, weights, ops = policy.graph, policy.weights, policy.ops
    read = weights.log_weights.nbytes + graph.offsets.nbytes
    capping = partial(ops.exp3m_probabilities, weights.log_weights, graph.offsets, K, GAMMA)
    yield Call("exp3m_probabilities", capping, graph.num_edges, read + weights.log_weights.nbytes)
    summarize = partial(ops.summarize, graph.offsets, weights)
    yield Call("summarize", summarize, graph.num_edges, read + weights.summaries.nbytes)


def batch_calls(policy: Policy, seeds: Tensor, fanouts: tuple[int, ...]) -> Iterator[Call]:
    """On the last hop of the batch of `seeds`, which is its largest; `expand` does all its hops."""
    graph, weights, ops, k = cast(Graph, policy.graph), policy.weights, policy.ops, fanouts[-1]
    before = UniformSampler(graph, fanouts[:-1], backend="torch", seed=0).sample(seeds)
    rows = before.nodes[len(before.nodes) - before.num_sampled_nodes[-1] :]
    if not len(rows):
        rows = before.nodes  # a graph so small that the earlier hops reach all of it
    rowptr = offsets(graph.degrees[rows].clamp(max=k))
    count, stream = int(rowptr[-1]), torch.zeros(1, dtype=torch.int64, device=graph.device)
    hop = Hop(rows, rowptr, count, k, 0, 0)
    yield Call("draw, uniform", partial(ops.draw, graph.offsets, graph.indices, None, 1.0, hop, stream), count)
    yield Call("draw, learned", partial(policy.draw, hop, stream), count)

    adjacency = Adjacency(graph.offsets, graph.indices, graph.max_degree, graph.degrees)
    request, counters = Request(seeds, (len(seeds),), fanouts), Counters(stream.clone(), stream.clone())
    expand = partial(ops.expand, adjacency, weights, GAMMA, request, counters, {})
    (found,) = expand()
    yield Call("expand, learned", expand, len(found.arms))
    yield Call("copies", partial(ops.copies, [found.edge_index, found.arms, found.probs], {}), len(found.arms))
    starts = graph.offsets.new_tensor([graph.num_edges * i // 8 for i in range(9)])
    yield Call("split_types", partial(ops.split_types, found.arms, starts, [found.num_sampled_edges]), len(found.arms))
    order = ops.split_types(found.arms, starts, [found.num_sampled_edges]).order
    edges = found.edge_index.flatten(), order, found.nodes, [Part(0, len(order), 0, len(order), 0, 0)]
    yield Call("split_edges", partial(ops.split_edges, *edges), len(order))
    features = torch.ones(graph.num_nodes, FEATURES, device=graph.device)
    yield Call("gather", partial(ops.gather, features, found.nodes, {}), len(found.arms))
    host = features.cpu().pin_memory() if features.is_cuda else features
    uncached = features[:0].clone(), graph.indices.new_empty(0, dtype=torch.int32)
    yield Call("read_rows", partial(ops.read_rows, host, *uncached, found.nodes), len(found.arms))
    del features, host

    drawn, rewards = policy.draw(hop, stream), small_rewards(graph, count)
    feedback = Feedback(rows, rowptr, drawn.arms, rewards, drawn.probs)
    yield Call("update_policy", partial(policy.learn, feedback, ETA, float("inf")), count)

    nodes, sources = drawn.sources.unique(return_inverse=True)
    h, grad = (torch.randn(len(ids), 1, FEATURES, device=graph.device) for ids in (nodes, rows))
    weight = drawn.degree_over_k.unsqueeze(1)
    yield Call("thanos_reward", partial(ops.thanos_reward, h[:, 0], rowptr, sources, drawn.degree_over_k, False), count)
    yield Call("aggregate", partial(ops.aggregate, h, rowptr, sources, weight), count)
    yield Call("aggregate_grad_x", partial(ops.aggregate_grad_x, grad, rowptr, sources, weight, len(h)), count)
    yield Call("aggregate_grad_weight", partial(ops.aggregate_grad_weight, grad, rowptr, sources, h), count)

    arms, indptr = graph.arms_of(rows)
    log_weights = weights.log_weights[arms]
    yield Call("exp3m_probabilities", partial(ops.exp3m_probabilities, log_weights, indptr, k, GAMMA), len(arms))
    yield Call("uniforms", partial(ops.uniforms, stream, len(arms)), len(arms))
    probs = ops.exp3m_probabilities(log_weights, indptr, k, GAMMA)
    depround = partial(ops.depround, probs, indptr, ops.uniforms(stream, len(arms)))
    yield Call("depround", depround, len(arms))
    chosen = depround().nonzero().flatten()
    taken = (chosen, small_rewards(graph, len(chosen)), probs[chosen], probs[chosen] >= 1)
    yield Call("update_weights", partial(ops.update_weights, log_weights, *taken, ETA), len(chosen))
