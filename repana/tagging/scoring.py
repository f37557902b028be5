"""A supertagger's accuracy, beside a baseline that ignores context."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from repana.corpus.sentence import Sentence
from repana.extraction.batching import windows
from repana.measures import jackknife
from repana.tagging.supertagger import Supertagger


def score(tagger: Supertagger, training: Sequence[Sentence], testing: Sequence[Sentence]) -> dict[str, Any]:
    """Accuracy with its interval, beside giving each word its commonest tag in training."""
    seen: dict[str, Counter[str | None]] = defaultdict(Counter)
    for form, tag in zip(_forms(training), supertags_of(training), strict=True):
        seen[form][tag] += 1
    anywhere = Counter(supertags_of(training))
    guesses = {
        "accuracy": [tag for window in windows(testing) for tags in tagger.tag(window) for tag in tags],
        "baseline": [seen.get(form, anywhere).most_common(1)[0][0] for form in _forms(testing)],
    }
    truth = np.array(supertags_of(testing), dtype=object)
    known = np.array([tag is not None for tag in truth])
    groups = np.array([number % jackknife.GROUPS for number, one in enumerate(testing) for _ in one.words or ()])[known]
    scores: dict[str, Any] = {"words": int(known.sum())}
    for name, tags in guesses.items():
        replicates = jackknife.over_rows(np.mean, groups, (np.array(tags, dtype=object) == truth)[known])
        scores[name] = [float(replicates[0]), *jackknife.interval(replicates)]
    return scores


def _forms(sentences: Sequence[Sentence]) -> list[str]:
    return [form.casefold() for sentence in sentences for form in sentence.forms]


def supertags_of(sentences: Sequence[Sentence]) -> list[str | None]:
    return [word.tags.get("ccg") for sentence in sentences for word in sentence.words or ()]
