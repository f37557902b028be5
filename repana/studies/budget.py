"""The sample sizes of all studies."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Budget:
    """Upper limits on what the studies sample. A study uses less when the corpus is smaller."""

    scaling_tokens: int = 20_000
    """Tokens that give each dimension's mean and variance for `standardize`."""
    axes_tokens: int = 10_000
    """Tokens that give a layer's principal axes. Wide layers get at least twice their width."""
    geometry_states: int = 10_000
    """Tokens, and examples, for measures over all pairs of states."""
    geometry_group_tokens: int = 2000
    """Tokens in each group for the same measures."""
    twonn_states: int = 4000
    """Distinct states, among those for geometry, whose intrinsic dimension is estimated."""
    sequence_tokens: int = 10_000
    """Tokens, in whole examples, for matrix entropy and curvature."""
    contextuality_tokens: int = 20_000
    """Occurrences of token types, and tokens of whole sentences, for the measures of contextuality."""
    cca_tokens: int = 100_000
    """Tokens that are streamed for a PWCCA distance. Wide layers may get more."""
    cca_wide_tokens: int = 400_000
    """Tokens that wide layers may get."""
    cca_group_tokens: int = 4000
    """Tokens in each group for a PWCCA distance."""
    shared_map_tokens: int = 30_000
    """Tokens that the linear map between two layers is fitted on, for the null of change by group."""
    matrix_tokens: int = 20_480
    """Tokens or words for a layer-by-layer similarity matrix."""
    matrix_layers: int = 17
    """Layers along each side of that matrix."""
    permutations: int = 199
    """Permutations that test the best-matching pair of layers. The smallest p-value is 1 / (1 + permutations)."""
    series_tokens: int = 5120
    """Tokens for the similarity of two checkpoints of a training run."""
    tokens_per_cluster: int = 500
    """Tokens for each k-means cluster. Voita et al. (2019) use 5 million states and 10,000 clusters."""
    neighbour_types: int = 100
    """Token types whose nearest neighbours are scored."""
    neighbour_occurrences: int = 1000
    """Occurrences of each of those types."""
    browsing_tokens: int = 20_000
    """Tokens that are searched for the example neighbours in the report."""
    influence_tokens: int = 2560
    """Tokens, for each group, on which the effect of hiding another token is measured."""
    variance_tokens: int = 3000
    """Tokens on which the outputs of linear layers are measured."""
    outlier_tokens: int = 50_000
    """Tokens that are searched for massive activations."""
    attention_tokens: int = 5000
    """Tokens whose attention weights are summarised. Long examples get more, as each jackknife group needs one."""
    induction_sequences: int = 20
    """Repeated random sequences for the induction score."""
    ablation_tokens: int = 1000
    """Tokens that are scored with each part of the model removed. As many again test the pruning order."""
    pruning_candidates: int = 5
    """Blocks that are tried at each step of greedy pruning."""
    prediction_tokens: int = 10_000
    """Tokens that the language head predicts."""
    lens_tokens: int = 1000
    """Tokens on which the lenses are evaluated."""
    lens_layers: int = 13
    """Layers for the lenses."""
    tuned_lens_steps: int = 12
    """Gradient steps on the KL divergence, which follow the regression that a tuned lens starts from."""
    probe_words: int = 30_000
    """Words for a word-level probe."""
    probe_examples: int = 30_000
    """Examples for an example-level probe."""
    syntax_words: int = 100_000
    """Words for the structural probe, in whole sentences. A fifth of them are tested on."""
    retrieval_pairs: int = 5000
    """Sentences that search for their translation."""
    lexicon_words: int = 20_000
    """Rows of the embedding table."""
    projection_points: int = 500
    """Points in a scatter plot of chosen words."""
    projection_layers: int = 6
    """Layers that get a scatter plot."""
    class_points: int = 500
    """Points in a scatter plot that is coloured by class."""


_DEFAULT = Budget()
_QUICK = {
    "axes_tokens": 2500,
    "geometry_states": 1000,
    "cca_tokens": 5120,
    "cca_wide_tokens": 5120,
    "twonn_states": 1000,
    "sequence_tokens": 2000,
    "contextuality_tokens": 4000,
    "cca_group_tokens": 1280,
    "shared_map_tokens": 5000,
    "matrix_tokens": 2560,
    "matrix_layers": 9,
    "neighbour_types": 30,
    "neighbour_occurrences": 300,
    "browsing_tokens": 5000,
    "attention_tokens": 1000,
    "induction_sequences": 10,
    "prediction_tokens": 1500,
    "lens_tokens": 200,
    "lens_layers": 7,
    "probe_words": 8000,
    "probe_examples": 5000,
}


def default_budget() -> Budget:
    """Return the budget of a full run."""
    return _DEFAULT


def quick_budget() -> Budget:
    """Return the budget of a first look."""
    return replace(_DEFAULT, **{name: min(most, getattr(_DEFAULT, name)) for name, most in _QUICK.items()})
