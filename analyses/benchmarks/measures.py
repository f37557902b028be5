"""Time k-means, PWCCA and nearest neighbours on captured states against other libraries."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from analyses.benchmarks import peers
from analyses.benchmarks.timing import OURS, in_turn, require
from repana import measures
from repana.measures.kernels.lloyd import lloyd, seeds
from repana.measures.kernels.search import centre_of
from repana.store.reader import Store

ROWS, CLUSTERS = 200_000, 3000
TYPES, TOKENS = 1000, 300_000  # enough tokens to give ROWS occurrences of the most frequent types
PAIRED_ROWS, QUERIES, NEIGHBOURS = 69_000, 5000, 50
_WARM_UP = 20  # a warm-up run uses every 20th row


def kmeans(store: Store, repeats: int) -> Iterator[dict[str, str]]:
    """Yield the time and inertia of k-means against each peer. The slower peers take minutes, so they run only once."""
    x = store.stack().rows(store.num_layers // 2, _frequent_type_rows(store)).numpy()
    works = {
        f"scikit-learn, {peers.ITERATIONS} of Lloyd's iterations": lambda problem: peers.lloyd(*problem).inertia_,
        "scikit-learn, mini-batch": lambda problem: peers.minibatch(*problem).inertia_,
        f"faiss, {peers.ITERATIONS} iterations": lambda problem: peers.faiss_inertia(*problem),
    }
    ours = {OURS: lambda problem: measures.kmeans(problem[0], problem[1], method="nearby").inertia}
    warm_up = x[::_WARM_UP].copy(), max(2, CLUSTERS // _WARM_UP)
    timed = in_turn(works | ours, repeats, (x, CLUSTERS), warm_up, once=list(works)[1:])
    for peer in works:
        excess = timed.answers[OURS] / timed.answers[peer] - 1
        yield timed.row(f"k-means, {_shape(x)}, {CLUSTERS:,} clusters", peer, f"inertia {excess:+.1%}")


def information_curves(store: Store) -> Iterator[dict[str, str]]:
    """Yield each layer's time and mutual information with the input token, by "nearby" k-means and by Lloyd's.

    Lloyd's algorithm starts from k-means++, and runs for as many iterations as the peers do.
    """

    def plain(x: Tensor) -> Tensor:
        centred = x - centre_of(x)
        return lloyd(centred, seeds(centred, CLUSTERS, np.random.default_rng(0)), peers.ITERATIONS)[1]

    rows = _frequent_type_rows(store)
    tokens = store.tokens["token_id"].to_numpy()[rows]
    works = {"Lloyd": plain, OURS: lambda x: measures.kmeans(x, CLUSTERS, method="nearby").labels}
    for layer in range(store.num_layers):
        timed = in_turn(works, 1, store.stack().rows(layer, rows), warms_up=False)
        theirs, ours = (measures.mutual_information(timed.answers[name], tokens) for name in works)
        yield {
            "Layer": str(layer),
            "Lloyd": f"{theirs:.3f}",
            "nearby": f"{ours:.3f}",
            "Difference": f"{ours - theirs:+z.3f}",
            "Lloyd's time": f"{timed.medians['Lloyd']:.0f} s",
            "nearby's": f"{timed.medians[OURS]:.0f} s",
            "Speed-up": timed.speed_up("Lloyd"),
        }


def pwcca(store: Store, repeats: int) -> Iterator[dict[str, str]]:
    """Yield the time of PWCCA against a numpy implementation, after checking that they agree."""
    rows, peer = _shuffled_rows(store)[:PAIRED_ROWS], "numpy, QR and SVD in float64"
    x, y = (store.stack().rows(store.num_layers // 2 + step, rows).numpy() for step in (-1, 0))
    works = {peer: lambda pair: peers.pwcca(*pair), OURS: lambda pair: measures.pwcca(*pair)}
    timed = in_turn(works, repeats, (x, y), (x[::4], y[::4]))
    difference = abs(timed.answers[OURS] - timed.answers[peer])
    require(difference < 1e-6, f"repana's PWCCA differs from numpy's by {difference:.1e}.")
    yield timed.row(f"PWCCA, {_shape(x)}", peer, f"differs by {difference:.0e}")


def neighbours(store: Store, repeats: int) -> Iterator[dict[str, str]]:
    """Yield the time of exact nearest-neighbour search against each peer, after checking that they agree."""
    x = store.stack().rows(store.num_layers // 2, _shuffled_rows(store)[: QUERIES + PAIRED_ROWS]).numpy()
    queries, pool = x[:QUERIES], x[QUERIES:]
    works = {
        "scikit-learn, brute force": lambda batch: peers.brute_neighbours(batch, pool, NEIGHBOURS),
        "faiss, flat index": lambda batch: peers.flat_neighbours(batch, pool, NEIGHBOURS),
    }
    ours = {OURS: lambda batch: measures.nearest_neighbours(batch, pool, NEIGHBOURS).indices}
    timed = in_turn(works | ours, repeats, queries, queries[::_WARM_UP])
    cosines = {name: _sorted_cosines(queries, pool, indices) for name, indices in timed.answers.items()}
    for peer in works:
        # Repeated passages give equal states, so compare cosines instead of indices.
        difference = np.abs(cosines[OURS] - cosines[peer]).max()
        require(difference < 1e-5, f"repana's neighbours differ from those of {peer}, by {difference:.1e} in cosine.")
        work = f"{NEIGHBOURS} neighbours of {len(queries):,} in {_shape(pool)}"
        yield timed.row(work, peer, f"the same, up to ties of {difference:.0e}")


def _sorted_cosines(queries: np.ndarray, pool: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return each query's sorted cosines with the neighbours that were found for it."""
    pool = peers.unit(pool.astype(float))
    return np.sort([pool[row] @ query for query, row in zip(peers.unit(queries.astype(float)), indices, strict=True)])


def _shuffled_rows(store: Store) -> np.ndarray:
    """Return the rows of all non-special tokens in a fixed random order."""
    return np.random.default_rng(0).permutation(np.flatnonzero(~store.tokens["special"]))


def _frequent_type_rows(store: Store) -> np.ndarray:
    """Return a sample of rows of the most frequent token types, as the `information` study uses."""
    rows = _shuffled_rows(store)
    tokens = store.tokens["token_id"].iloc[rows]
    return rows[tokens.isin(tokens.value_counts().index[:TYPES])][:ROWS]


def _shape(x: np.ndarray) -> str:
    """Format a matrix's shape for a table."""
    return f"{len(x):,} × {x.shape[1]}"
