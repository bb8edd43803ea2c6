"""`ThanosLinkLoader` where chance has a part: negatives, exclusion and learning."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, ZipLoader
from torch_geometric.sampler import NegativeSampling
from torch_geometric.transforms import ToUndirected

from tests.graphs import EPOCH, FOLLOWS, RATED_BY, RATES, random_edges, shop
from tests.kernels import laws
from thanos_gnn.sampler.loader import ThanosLinkLoader, ThanosLoader

pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")


@pytest.fixture
def data():
    edges = random_edges()
    x = 1 + torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
    return Data(x=x, edge_index=torch.cat([edges, edges[:, :200].flip(0)], dim=1))


def first(loader):
    return next(iter(loader))


def pairs(ends):
    return set(zip(*ends.tolist(), strict=True))


@pytest.mark.parametrize("disjoint", [False, True])
def test_a_batch_labels_its_links_and_teaches(data, disjoint, backend, device):
    data, links = data.to(device), data.edge_index[:, :7].to(device)
    options = {"neg_sampling_ratio": 1.5, "batch_size": 4, "disjoint": disjoint, "backend": backend}
    loader = ThanosLinkLoader(data, [2, 2], links, torch.arange(7), **options)
    assert isinstance(loader, LinkNeighborLoader) and loader.neg_sampling.amount == 1.5
    for batch, own, negatives in zip(loader, torch.arange(7).split(4), (6, 5), strict=True):
        assert torch.equal(batch.n_id[batch.edge_label_index[:, : len(own)]], links[:, own])
        assert batch.edge_label.tolist() == [*(own + 1).tolist(), *[0] * negatives]
        assert all(value.device.type == device.type for _, value in batch if torch.is_tensor(value))
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        loader.update(batch)
    assert loader.link_sampler.log_weights().any()
    empty = loader([])
    assert empty.edge_label_index.shape == (2, 0) == empty.edge_index.shape


def test_batches_depend_on_neither_lookahead_nor_back_end_nor_torchs_generator(data, backend, device):
    def run(data, **options):
        given = {"neg_sampling": ("triplet", 2), "batch_size": 3, "policy": "uniform", "exclude": "both", "seed": 0}
        loader = ThanosLinkLoader(data, [2], data.edge_index[:, :9], shuffle=True, **given, **options)
        return [(batch.n_id[batch.dst_neg_index].tolist(), batch.e_id.tolist()) for batch in loader]

    state = torch.get_rng_state()
    expected = run(data, lookahead=1, backend="torch")
    assert run(data.to(device), lookahead=3, backend=backend) == expected and expected[0][0] != expected[1][0]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("weighted", [False, True])
def test_binary_negatives_follow_their_weights_independently(weighted):
    data, rates = (
        Data(num_nodes=5, edge_index=torch.tensor([[0], [1]])),
        np.array([4, 0, 1, 3, 0] if weighted else [1] * 5),
    )
    sampling = NegativeSampling("binary", 5000, *[torch.from_numpy(rates)] * 2 * weighted)
    batch = first(ThanosLinkLoader(data, [0], neg_sampling=sampling, seed=0))
    laws.assert_independent(*batch.n_id[batch.edge_label_index[:, 1:]].numpy(), rates / rates.sum())


def test_a_triplets_negatives_are_of_the_targets_type_and_not_later_than_their_link():
    data, weights = shop(), torch.arange(9.0) + 1
    del data[RATES].time, data[RATED_BY].time
    data["item"].time = times = EPOCH + torch.tensor([4, 1, 9, 2, 2, 7, 3, 8, 5])
    options = {"edge_label_time": EPOCH + torch.tensor([3, 0, 9]), "time_attr": "time", "batch_size": 3, "seed": 0}
    sampling = NegativeSampling("triplet", 3000, dst_weight=weights)
    batch = first(ThanosLinkLoader(data, [0], (RATES, [[0, 1, 2], [1, 1, 2]]), neg_sampling=sampling, **options))
    early, before_all, late = batch["item"].n_id[batch["item"].dst_neg_index]
    for found, own in ((early, weights * (times <= EPOCH + 3)), (late, weights)):
        laws.assert_rates(found.bincount(minlength=9), 3000, (own / own.sum()).numpy())
    assert before_all.unique().tolist() == [1]


@pytest.mark.parametrize("exclude", [None, "given", "both", "auto"])
@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"replace": True}], ids=str)
def test_excluded_edges_are_out_before_the_draw(data, exclude, options, backend, device):
    edges, links = data.edge_index, data.edge_index[:, :12]
    given = {"batch_size": 6, "lookahead": 2, "exclude": exclude, "backend": backend, "seed": 0}
    loader = ThanosLinkLoader(data.to(device), [7], links, **given, **options)
    for batch, own in zip(loader, links.split(6, dim=1), strict=True):
        batch = batch.cpu()
        hidden = {None: set(), "given": pairs(own)}.get(exclude, pairs(own) | pairs(own.flip(0)))
        assert pairs(batch.n_id[batch.edge_index]).isdisjoint(hidden)
        assert exclude or pairs(batch.n_id[batch.edge_index]) & pairs(own)
        left = edges[1, [pair not in hidden for pair in zip(*edges.tolist(), strict=True)]].bincount(minlength=60)
        degrees = left[batch.n_id[: batch.num_sampled_nodes[0]]]
        counts = 7 * degrees.sign() if "replace" in options else degrees.clamp(max=7)
        probs = 1 - (1 - 1 / degrees) ** 7 if "replace" in options else counts / degrees
        assert torch.equal(batch.edge_index[1].bincount(minlength=len(counts)), counts)
        torch.testing.assert_close(batch.edge_prob, probs[batch.edge_index[1]])


@pytest.mark.parametrize("kind", ["bidirectional", "induced"])
def test_no_added_edge_gives_the_answer_away(data, kind):
    links = data.edge_index[:, :20]
    batch = first(ThanosLinkLoader(data, [5, 5], links, batch_size=20, subgraph_type=kind))
    assert batch.edge_prob.isnan().any()
    assert pairs(batch.n_id[batch.edge_index]).isdisjoint(pairs(links) | pairs(links.flip(0)))


def test_exclusion_on_a_typed_graph_hides_one_type_or_two(backend, device):
    data = shop().to(device)
    links = data[RATES].edge_index[:, :5]

    def missing(**options):
        batch = first(ThanosLinkLoader(data, [-1] * 3, (RATES, links), batch_size=5, backend=backend, **options))
        return [set(range(data[key].num_edges)) - set(batch[key].e_id.tolist()) for key in (RATES, RATED_BY, FOLLOWS)]

    repeats = {i for i, pair in enumerate(zip(*data[RATES].edge_index.tolist(), strict=True)) if pair in pairs(links)}
    assert len(repeats) > 5
    for options in ({}, {"exclude": "both"}, {"exclude": "both", "reverse_edge_type": "rev_rates"}):
        assert missing(**options) == [repeats, repeats, set()]
    assert missing(exclude=None) == [set()] * 3


BUYS, LINKS = ("user", "buys", "item"), random_edges(200, 300, seed=1)


def hidden_types(back, link_type=BUYS, **options):
    """The relations that show none of the links, though they have some. `back` has those from items to users."""
    data = HeteroData(user={"num_nodes": 200}, item={"num_nodes": 200})
    data[BUYS].edge_index = LINKS
    for relation, edges in back.items():
        data["item", relation, "user"].edge_index = edges.flip(0)
    batch = first(ThanosLinkLoader(data, [-1], link_type, batch_size=300, **options))
    links = {
        key: pairs(LINKS if key == BUYS else LINKS.flip(0)) & pairs(own.edge_index) for key, own in data.edge_items()
    }
    return {key[1] for key, own in links.items() if own and not own & seen(batch, key)}


def seen(batch, key):
    return pairs(torch.stack([batch[end].n_id[ids] for end, ids in zip(key[::2], batch[key].edge_index, strict=True)]))


def test_the_reverse_type_is_found_by_its_name_or_its_edges():
    some, more = LINKS[:, :100], torch.cat([LINKS, LINKS.roll(1, 1).flip(0)], dim=1)
    unrelated = {"seen_by": random_edges(200, 300, seed=2)}
    assert hidden_types({}) == hidden_types({}, exclude="given") == {"buys"} == hidden_types(unrelated)
    for part in (some, more):
        assert hidden_types({"bought_by": part, **unrelated}) == {"buys", "bought_by"}
    assert hidden_types({"rev_buys": some, "seen_by": more}) == {"buys", "rev_buys"}
    assert hidden_types({"rev_buys": LINKS}, "rev_buys") == {"buys", "rev_buys"}
    assert hidden_types({"seen_by": more, "bought_by": LINKS.flip(1), "liked_by": some}) == {"buys", "bought_by"}
    assert hidden_types({"bought_by": LINKS[:, 5:]}) == {"buys", "bought_by"}
    twins = {"bought_by": LINKS, "paid_by": LINKS}
    assert hidden_types(twins, reverse_edge_type="paid_by") == {"buys", "paid_by"}
    with pytest.raises(ValueError, match=r"reverse_edge_type among.*bought_by.*paid_by"):
        hidden_types(twins)
    with pytest.raises(ValueError, match=r"reverse_edge_type among.*seen_by"):
        hidden_types(unrelated, exclude="both")
    with pytest.raises(ValueError, match=r"both directions.*'both'"):
        hidden_types({"bought_by": LINKS}, exclude="given")


def test_a_type_that_may_be_the_reverse_is_asked_about():
    """As when each direction was split by itself."""
    apart = {"bought_by": torch.cat([LINKS[:, :200], random_edges(200, 100, seed=3)], dim=1)}
    with pytest.raises(ValueError, match=r"reverse_edge_type among.*bought_by.*exclude='given'"):
        hidden_types(apart)
    assert hidden_types(apart, reverse_edge_type="bought_by") == {"buys", "bought_by"}
    assert hidden_types(apart, exclude="given") == {"buys"}


def test_links_that_were_taken_out_of_only_one_direction_are_hidden():
    data = HeteroData(user={"num_nodes": 200}, item={"num_nodes": 200})
    data["item", "bought_by", "user"].edge_index = LINKS.flip(0)
    assert first(ThanosLinkLoader(data, [-1], (BUYS, LINKS), batch_size=300))["bought_by"].e_id.numel() == 0
    data["user", "bought", "item"].edge_index = LINKS
    assert first(ThanosLinkLoader(data, [-1], (BUYS, LINKS), batch_size=300))["bought_by"].e_id.numel() == 300


def test_the_reverse_of_another_relation_is_not_taken_for_the_links():
    data = HeteroData(user={"num_nodes": 200}, item={"num_nodes": 200})
    data["user", "likes", "item"].edge_index = LINKS[:, :100]
    data = ToUndirected()(data)
    data[BUYS].edge_index = LINKS
    assert first(ThanosLinkLoader(data, [-1], BUYS, batch_size=300)).num_edges == 200


def test_every_copy_is_hidden_where_a_graph_with_its_own_reverses_was_made_undirected():
    data = HeteroData(user={"num_nodes": 200}, item={"num_nodes": 200})
    data[BUYS].edge_index, data["item", "bought_by", "user"].edge_index = LINKS, LINKS.flip(0)
    data = ToUndirected()(data)
    assert len(data.edge_types) == 4
    assert first(ThanosLinkLoader(data, [-1], BUYS, batch_size=300)).num_edges == 0
    assert first(ThanosLinkLoader(data, [-1], BUYS, batch_size=300, exclude=None)).num_edges == 4 * 300


def test_given_is_refused_on_an_undirected_graph(device):
    data = Data(edge_index=torch.cat([LINKS, LINKS.flip(0)], dim=1), num_nodes=200).to(device)
    with pytest.raises(ValueError, match=r"both directions.*'both'"):
        ThanosLinkLoader(data, [2], exclude="given")


@pytest.mark.parametrize("strategy", ["uniform", "last"])
def test_with_times_only_the_meeting_at_the_links_own_time_is_hidden(strategy, backend, device):
    """Nodes 0 and 1 meet at times 1, 2, 2 and 3, and 2 meets 0 at time 2. Edges from 5 on are the reverses."""
    edges, times = torch.tensor([[0, 0, 0, 0, 2], [1, 1, 1, 1, 0]]), EPOCH + torch.tensor([3, 2, 1, 2, 2])
    data = Data(edge_index=torch.cat([edges, edges.flip(0)], dim=1), time=times.repeat(2), num_nodes=3).to(device)
    options = {"time_attr": "time", "temporal_strategy": strategy, "backend": backend, "lookahead": 4}

    def edges_of_each(**more):
        loader = ThanosLinkLoader(data, [9], [[0] * 4, [1] * 4], None, EPOCH + torch.arange(1, 5), **options, **more)
        return [sorted(batch.e_id.tolist()) for batch in loader]

    assert edges_of_each() == [[], [2, 4, 7], [1, 2, 3, 4, 6, 7, 8], list(range(9))]
    assert edges_of_each(exclude="both") == [[], [4], [4], [4]]


def test_a_mirror_without_times_is_refused_under_any_name():
    data = shop()
    data["item", "rated_by", "user"].edge_index = data[RATED_BY].edge_index
    del data[RATED_BY]
    with pytest.raises(ValueError, match=r"rated_by.*give it the same times"):
        ThanosLoader(data, [2], "user", torch.zeros(12).long(), time_attr="time")


def test_links_of_a_type_without_times_are_hidden_at_all_times():
    data = HeteroData(user={"num_nodes": 200}, item={"num_nodes": 200})
    data[BUYS].edge_index, clicks = LINKS, data["user", "clicks", "item"]
    clicks.edge_index, clicks.time = LINKS, torch.arange(300)
    loader = ThanosLinkLoader(data, [-1], BUYS, None, torch.arange(300), time_attr="time")
    shown = [seen(batch, BUYS) for batch in loader]
    assert any(shown) and not any(tuple(link) in own for link, own in zip(LINKS.T.tolist(), shown, strict=True))


def test_copies_of_a_link_share_one_list_of_edges():
    data = Data(edge_index=torch.tensor([[0] * 30_000 + [2], [1] * 30_001]), num_nodes=3)
    loader = ThanosLinkLoader(data, [5], data.edge_index[:, :-1], batch_size=30_000)
    assert len(loader.input_data.answers.of_batches(torch.arange(30_000)[None])[0]) == 30_000
    assert first(loader).e_id.tolist() == [30_000]


def test_the_answers_are_found_a_block_of_rows_at_a_time(data, monkeypatch):
    monkeypatch.setattr("thanos_gnn.sampler.pairs._ARMS_AT_ONCE", 20)
    links, edges = data.edge_index[:, ::7], list(zip(*data.edge_index.tolist(), strict=True))
    answers = ThanosLinkLoader(data, [2], links).input_data.answers.of_batches(torch.arange(links.shape[1])[:, None])
    for found, (source, target) in zip(answers, links.T.tolist(), strict=True):
        assert set(found.tolist()) == {
            i for i, edge in enumerate(edges) if edge in ((source, target), (target, source))
        }


def test_no_hops_give_the_ends_alone():
    batch = first(ThanosLinkLoader(shop(), [], (RATES, [[3], [4]])))
    assert batch["item"].n_id.tolist() == [4] and batch["item"].num_sampled_nodes == [1]
    assert batch[RATES].num_sampled_edges == [] and batch[RATES].edge_index.shape == (2, 0)


@pytest.mark.parametrize("filter_per_worker", [False, True])
def test_both_loaders_go_into_pygs_zip_loader(data, filter_per_worker):
    loaders = [ThanosLoader(data, [2]), ThanosLinkLoader(data, [2])]
    for loader, batch in zip(loaders, first(ZipLoader(loaders, filter_per_worker, batch_size=9)), strict=True):
        assert torch.equal(batch.x, data.x[batch.n_id]) and batch.input_id.tolist() == list(range(9))
        loader.update(batch)
        assert loader.dataset.sampler.log_weights().any() and "x" in first(loader)


def test_links_of_a_type_that_has_no_edges_and_in_pygs_shorthand():
    new = "item", "suits", "tag"
    batch = first(ThanosLinkLoader(shop(), [1], (new, [[8], [2]])))
    assert batch[new].edge_label_index.tolist() == [[0], [0]] and batch["tag"].n_id[0] == 2
    for given in (RATES, "rates", ("user", "item"), (RATES, None), (("user", "item"), None)):
        assert len(ThanosLinkLoader(shop(), [1], given)) == 90


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"edge_label_index": None}, "edge_label_index must be one of"),
        ({"edge_label_index": torch.zeros(2, 1).long()}, "edge_label_index must join the node types"),
        ({"edge_label_index": (RATES, [[0], [9]])}, r"edge_label_index must lie in \[0, 9\)"),
        ({"edge_label_index": (RATES, [0, 1])}, r"edge_label_index must have shape \[2, E\]"),
        ({"edge_label": torch.ones(3)}, "edge_label must have a row for each of 90"),
        ({"edge_label": torch.ones(90), "neg_sampling": "triplet"}, "edge_label cannot go with triplet"),
        ({"edge_label_time": range(90)}, "edge_label_time and time_attr"),
        ({"time_attr": "time"}, "edge_label_time and time_attr"),
        ({"neg_sampling": "some"}, "neg_sampling"),
        ({"neg_sampling": {"mode": "binary", "dst_weight": torch.ones(12)}}, r"dst_weight must have shape \[9\]"),
        ({"neg_sampling": {"mode": "binary", "src_weight": torch.zeros(12)}}, "src_weight must have a weight above"),
        ({"neg_sampling": {"mode": "triplet", "dst_weight": -torch.ones(9)}}, "dst_weight must be finite and at"),
        ({"edge_label_index": "ratse"}, "must single out one of the edge types"),
        ({"edge_label_index": (("user", "ratse", "item"), [[0], [0]]), "exclude": "given"}, "nothing to keep out"),
        ({"exclude": True}, "exclude must be one of"),
        ({"exclude": "given"}, "both directions.*'both'"),
        ({"exclude": "both", "reverse_edge_type": FOLLOWS}, "reverse_edge_type among"),
        ({"exclude": None, "reverse_edge_type": RATED_BY}, "reverse_edge_type is for"),
        ({"exclude": "given", "subgraph_type": "bidirectional"}, "would put back"),
    ],
)
def test_bad_options_are_named(options, names):
    with pytest.raises((TypeError, ValueError), match=names):
        ThanosLinkLoader(shop(), [2], **{"edge_label_index": RATES} | options)
