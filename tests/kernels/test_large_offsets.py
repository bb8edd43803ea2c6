"""Offsets past 2³¹. Without a real GPU the arrays are sparse files, of which only the touched pages exist."""

import pytest
import torch

from tests.kernels.examples import varied_rows
from tests.simulator import is_simulated, mark_on_gpu
from thanos_gnn.kernels.types import BLOCK, Feedback, Weights

FAR = 2**31 + 10 * BLOCK


@pytest.fixture
def place(device, tmp_path):
    """Returns a tensor in which `values` come after `skip` untouched rows."""

    def place(values, skip):
        size = (skip + len(values)) * values[0].numel()
        if device.type == "cpu" or is_simulated():
            path = tmp_path / "sparse"
            flat = torch.from_file(str(path), shared=True, size=size, dtype=values.dtype)
            path.unlink()
            if device.type == "cuda":
                mark_on_gpu(flat)
        elif torch.cuda.mem_get_info(device)[0] > size * values.itemsize + 2**30:
            flat = values.new_empty(size)
        else:
            pytest.skip("needs 20 GB of free GPU memory")
        far = flat.view(-1, *values.shape[1:])
        far[skip:] = values
        return far

    return place


def test_draw_and_update_of_arms_past_2_to_the_31(check, ops, place):
    near = check.policy([[], *varied_rows([40, 100, 2, 33], seed=1)], fresh=[0, 1], dtype=torch.int32)
    indptr, indices = near.indptr + FAR, place(near.indices, FAR)
    indptr[0] = 0  # row 0 holds the untouched arms
    log_weights, summaries, stamps, generation, sums = near.weights
    far_sums = place(sums, FAR // BLOCK) if len(sums) else sums
    weights = Weights(place(log_weights, FAR), place(summaries, FAR // BLOCK), stamps.clone(), generation, far_sums)
    hop, stream = check.hop([1, 2, 3, 4], [3, 3, 2, 3], 3), check.tensor([0], torch.int64)

    expected = ops.draw(*near, 0.2, hop, stream)
    drawn = ops.draw(indptr, indices, weights, 0.2, hop, stream)
    torch.testing.assert_close(drawn, expected._replace(arms=expected.arms + FAR), rtol=0, atol=0)

    feedback = Feedback(hop.rows, hop.rowptr, expected.arms, torch.ones_like(drawn.probs), drawn.probs)
    ops.update_policy(near.indptr, near.weights, feedback, 0.5, 9.0, stream)
    ops.update_policy(indptr, weights, feedback._replace(arms=drawn.arms), 0.5, 9.0, stream)
    torch.testing.assert_close(weights.summaries[FAR // BLOCK :], summaries, equal_nan=True)
    torch.testing.assert_close(far_sums[FAR // BLOCK :], sums, equal_nan=True)
    torch.testing.assert_close(weights.log_weights[FAR:], log_weights)

    capped = drawn.probs == 1
    ops.update_weights(log_weights, expected.arms, feedback.rewards, drawn.probs, capped, 0.5)
    ops.update_weights(weights.log_weights, drawn.arms, feedback.rewards, drawn.probs, capped, 0.5)
    torch.testing.assert_close(weights.log_weights[FAR:], log_weights)


def test_features_past_2_to_the_31(check, ops, place):
    x = torch.rand(3, 2, 32, generator=torch.Generator().manual_seed(0)).to(check.device)
    (sources, rowptr), weight = check.pack([[0, 2], [1], [2, 1]], torch.int32), x[0].T[:5].contiguous()
    skip = FAR // 64

    def results(features, ids):
        return (
            ops.aggregate(features, rowptr, ids, weight),
            ops.aggregate_grad_weight(x, rowptr, ids, features),
            ops.thanos_reward(features.flatten(1), rowptr, ids.long(), weight[:, 0].contiguous(), False),
        )

    torch.testing.assert_close(results(place(x, skip), sources + skip), results(x, sources))
