"""Where the draw is forced, every field of a batch is the real PyG's, up to the order within a hop."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader, LinkNeighborLoader, NeighborLoader, NodeLoader
from torch_geometric.sampler import NegativeSampling
from torch_geometric.testing import MyFeatureStore, MyGraphStore

from thanos_gnn.sampler.loader import PygSampler, ThanosLinkLoader, ThanosLoader

pytest.importorskip("pyg_lib")
pytestmark = pytest.mark.filterwarnings("ignore:Cannot convert to bidirectional")

EDGE_TYPES = [("a", "to", "b"), ("b", "rev_to", "a"), ("a", "near", "a"), ("c", "in", "b"), ("a", "likes", "b")]
OURS = ["edge_prob", "edge_scale"]
LOCAL_IDS = {"src_index", "dst_pos_index", "dst_neg_index", "edge_label_index"}
EPOCH = 1_700_000_000 * 10**9


@st.composite
def cases(draw, typed):
    """A graph with repeated edges, loops and equal times, and options under which nothing is left to chance."""
    random = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))

    def integers(high, *shape):
        return torch.randint(high, shape, generator=random)

    timed = draw(st.sampled_from([None, None, "nodes", "edges"]))
    sizes = {key: draw(st.integers(2, 7)) for key in (draw(st.permutations("abc")) if typed else [None])}
    edge_types = draw(st.permutations(EDGE_TYPES)) if typed else [None]
    data = HeteroData() if typed else Data(name="toy")
    for key, size in sizes.items():
        store = data[key] if typed else data
        store.x, store.y = integers(99, size, 2).float(), integers(3, size)
        if timed == "nodes":
            store.time = EPOCH + integers(4, size)
    for key in edge_types:
        store, count = data[key] if typed else data, draw(st.sampled_from([8, 13, 24, 0][: 4 - (timed is not None)]))
        store.edge_index = torch.stack([integers(sizes[key and key[end]], count) for end in (0, 2)])
        store.edge_attr = integers(99, count, 3).float()
        if timed == "edges":
            store.time = EPOCH + integers(4, count)

    options, hops = {"batch_size": draw(st.integers(1, 4))}, draw(st.sampled_from([1, 2, 3, 2, 0]))
    last = timed and draw(st.booleans())
    fanouts = st.lists(st.sampled_from([2, 1, 3, -1, 0] if last else [-1, -1, 99, 0]), min_size=hops, max_size=hops)
    by_type = typed and draw(st.booleans())
    options["num_neighbors"] = {key: draw(fanouts) for key in edge_types} if by_type else draw(fanouts)
    if timed:
        options |= {"time_attr": "time", "temporal_strategy": "last" if last else "uniform"}
    options["disjoint"] = draw(st.booleans())
    kinds = ["directional", "directional", "bidirectional", "induced"]
    options["subgraph_type"] = draw(st.sampled_from(kinds[: 4 - bool(timed or options["disjoint"])]))
    return SimpleNamespace(data=data, options=options, timed=timed, sizes=sizes, integers=integers, random=random)


def stores(batch):
    if isinstance(batch, Data):
        return {None: batch._store}, {None: batch._store}
    return dict(batch.node_items()), dict(batch.edge_items())


def canonical(batch, seeds, disjoint):
    """Every field of every store, with the nodes after the seeds, and the edges, sorted within each hop."""
    nodes, edges = stores(batch)
    edges = {key: store for key, store in edges.items() if "edge_index" in store}
    # `batch` does not tell a link's two subgraphs apart, so follow the edges to each node's seed.
    roots = {(key, i): (str(key), i) for key, count in seeds.items() for i in range(count * disjoint)}
    for _ in range(3):
        for key, store in edges.items():
            for source, target in store.edge_index.T.tolist():
                if (key and key[2], target) in roots:
                    roots.setdefault((key and key[0], source), roots[key and key[2], target])

    def hops(counts, size):
        return [0] * size if counts is None else [hop for hop, count in enumerate(counts) for _ in range(count)]

    orders, numbers, found = {}, {}, {}
    for key, store in nodes.items():
        ids, hop, first = store.n_id.tolist(), hops(store.get("num_sampled_nodes"), len(store.n_id)), seeds.get(key, 0)
        rest = sorted((hop[i], roots.get((key, i), ()), ids[i], i) for i in range(first, len(ids)))
        orders[key] = torch.tensor([*range(first), *(entry[-1] for entry in rest)], dtype=torch.int64)
        numbers[key] = orders[key].argsort()
        for name in {"x", "y", "n_id", "batch", *["time"] * (len(store.get("time", ())) == len(ids))} & set(store):
            found[key, name] = store[name][orders[key]]
    for key, store in edges.items():
        ends = [numbers[key and key[end]][ids] for end, ids in zip((0, 2), store.edge_index, strict=True)]
        count = len(ends[0])
        keys = [hops(store.get("num_sampled_edges"), count), *(ids.tolist() for ids in ends)]
        keys += [store.e_id.tolist()] if "e_id" in store else []
        order = torch.tensor([entry[-1] for entry in sorted(zip(*keys, range(count), strict=True))], dtype=torch.int64)
        found[key, "edge_index"] = torch.stack(ends)[:, order]
        for name in {"e_id", "edge_attr", "edge_time"} & set(store):
            found[key, name] = store[name][order]
    for key, store in (stores(batch)[0] | stores(batch)[1]).items():
        found[key, "names"] = [name for name in store if name not in OURS]
        found |= {(key, name): store[name] for name in found[key, "names"] if (key, name) not in found}
    return {
        key: (value.dtype, value.shape, value.tolist()) if torch.is_tensor(value) else value
        for key, value in found.items()
    }


def count_seeds(batch):
    if "batch_size" in (store := next(s for s in batch.stores if "input_id" in s)):
        return {store._key: store.batch_size}
    counts = {}
    for store in batch.stores:
        for name in LOCAL_IDS & set(store):
            key = store._key
            typed_ends = name == "edge_label_index" and key is not None
            for end, ids in zip((key[0], key[2]), store[name], strict=True) if typed_ends else [(key, store[name])]:
                counts[end] = max(counts.get(end, 0), int(ids.max()) + 1)
    return counts


def assert_same(ours, theirs, options):
    disjoint = options.get("disjoint", False) or "time_attr" in options
    for own, other in zip(ours, theirs, strict=True):
        assert type(own) is type(other) and [s._key for s in own.stores] == [s._key for s in other.stores]
        for batch in (own, other):
            for store in batch.edge_stores:
                if "time" in store and options["on_edges"]:
                    store.edge_time = store.pop("time")
                if options["subgraph_type"] == "bidirectional":  # PyG picks any of a pair's edges
                    for name in {"e_id", "edge_attr", "edge_time"} & set(store):
                        store[name] = torch.zeros_like(store[name])
        found, expected = (canonical(batch, count_seeds(other), disjoint) for batch in (own, other))
        assert found == expected


def node_options(case, draw):
    key = draw(st.sampled_from(sorted(case.sizes, key=str)))
    ids = torch.randperm(case.sizes[key], generator=case.random)[: draw(st.integers(1, 5))]
    nodes = draw(st.sampled_from([ids, torch.zeros(case.sizes[key], dtype=torch.bool).index_fill_(0, ids, True)]))
    options = {"input_nodes": nodes if key is None else (key, nodes)}
    if case.timed == "edges" or (case.timed and draw(st.booleans())):
        options["input_time"] = EPOCH - 1 + case.integers(6, len(ids))
    return options


def link_options(case, draw):
    key, count = None if None in case.sizes else draw(st.sampled_from(EDGE_TYPES)), draw(st.integers(1, 5))
    sizes = [case.sizes[key and key[end]] for end in (0, 2)]
    links = torch.stack([case.integers(size, count) for size in sizes])
    if key and key[0] == "c":  # pyg-lib 0.4 takes a type that no edge points at to end with its largest seed
        links[0] = sizes[0] - 1
    options = {"edge_label_index": links if key is None else (key, links)}
    if case.timed:
        options["edge_label_time"] = EPOCH - 1 + case.integers(6, count)
    mode = draw(st.sampled_from([None, "binary", "triplet"]))
    if mode is not None:  # all of the weight is on one node
        amount = draw(st.sampled_from([1, 2, 0.4, 1.5] if mode == "binary" else [1, 2]))
        weights = [torch.eye(size)[draw(st.integers(0, size - 1))] for size in sizes]
        options["neg_sampling"] = NegativeSampling(mode, amount, *weights)
    if mode != "triplet" and draw(st.booleans()):
        options["edge_label"] = case.integers(3, count, *draw(st.sampled_from([(), (2,)])))
    return options


KINDS = {
    "nodes": (node_options, ThanosLoader, NeighborLoader, NodeLoader),
    "links": (link_options, ThanosLinkLoader, LinkNeighborLoader, LinkLoader),
}


@pytest.mark.parametrize("typed", [False, True], ids=["plain", "typed"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=150)
@given(source=st.data())
def test_forced_batches_are_pygs(kind, typed, source):
    case, (make_inputs, our_class, their_class, general_class) = source.draw(cases(typed)), KINDS[kind]
    inputs, options = make_inputs(case, source.draw), case.options
    theirs = their_class(case.data, **options, **inputs)
    own = {"backend": source.draw(st.sampled_from(["numba", "torch"])), "policy": "uniform"}
    own |= {"exclude": None} if kind == "links" else {}
    way = source.draw(st.sampled_from(["loader", "learning", "transform", "sampler"]))
    if way == "sampler":
        sampler = PygSampler(case.data, **{name: v for name, v in options.items() if name != "batch_size"}, **own)
        ours = general_class(case.data, sampler, batch_size=options["batch_size"], **inputs)
    else:
        own |= {"learning": {"policy": "thanos"}, "transform": {"transform_sampler_output": lambda out: out}}.get(
            way, {}
        )
        ours = our_class(case.data, **options, **inputs, **own)
    assert_same(ours, theirs, options | {"on_edges": case.timed == "edges"})


def test_keep_orig_edges_gives_pygs_edges_and_counts():
    data = Data(x=torch.randn(5, 2), edge_index=torch.tensor([[1, 2, 3, 3, 4], [0, 0, 1, 2, 3]]))
    found = []
    for make in (ThanosLoader, NeighborLoader):
        loader = make(data, [-1, -1], subgraph_type="bidirectional")
        loader.node_sampler.keep_orig_edges = True
        batch = next(iter(loader))
        edges = (sorted(batch.n_id[own].T.tolist()) for own in (batch.edge_index, batch._orig_edge_index))
        found.append([*edges, batch.num_sampled_nodes, batch.num_sampled_edges])
    assert found[0] == found[1] and len(found[0][0]) == 2 * len(found[0][1])


@pytest.mark.parametrize("typed", [False, True], ids=["plain", "typed"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_remote_stores_give_pygs_batches(layout, typed):
    features, edges, random = MyFeatureStore(), MyGraphStore(), torch.Generator().manual_seed(0)
    for key in "ab" if typed else [None]:
        features.put_tensor(torch.randn(9, 2, generator=random), group_name=key, attr_name="x", index=None)
    for key in EDGE_TYPES[:3] if typed else [None]:
        matrix = (torch.rand(9, 9, generator=random) < 0.3).float()
        csr, csc = matrix.to_sparse_csr(), matrix.to_sparse_csc()
        forms = {"coo": tuple(matrix.nonzero().T), "csr": (csr.crow_indices(), csr.col_indices())}
        forms["csc"] = csc.row_indices(), csc.ccol_indices()
        edges.put_edge_index(forms[layout], edge_type=key, layout=layout, size=(9, 9))
    custom = type("Custom", (HeteroData if typed else Data,), {})
    options, links = {"num_neighbors": [-1, -1], "batch_size": 4, "custom_cls": custom}, torch.tensor([[0, 5], [3, 3]])
    for classes, inputs in (
        ((ThanosLoader, NeighborLoader), {"input_nodes": "b" if typed else torch.arange(9)}),
        *[((ThanosLinkLoader, LinkNeighborLoader), {"edge_label_index": (EDGE_TYPES[0], links)})] * typed,
    ):
        as_pyg = {"exclude": None} if "edge_label_index" in inputs else {}
        ours, theirs = (
            make((features, edges), **options, **inputs, **more)
            for make, more in zip(classes, (as_pyg, {}), strict=True)
        )
        for own, other in zip(ours, theirs, strict=True):
            assert type(own) is custom
            assert canonical(own, count_seeds(other), False) == canonical(other, count_seeds(other), False)


def test_the_comparison_sees_a_wrong_batch():
    data = Data(x=torch.randn(4, 2), edge_index=torch.tensor([[1, 2, 3, 3], [0, 0, 1, 2]]))
    options = {"subgraph_type": "directional", "on_edges": False}
    for change in (
        {"num_neighbors": [-1, 0]},
        {"disjoint": True},
        {"transform": lambda b: b.update({"e_id": b.e_id.flip(0)})},
    ):
        ours = ThanosLoader(data, **{"num_neighbors": [-1, -1]} | change)
        with pytest.raises(AssertionError):
            assert_same(ours, NeighborLoader(data, [-1, -1]), options)
