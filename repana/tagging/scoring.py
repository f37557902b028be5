"""Measure a supertagger's accuracy, and that of a baseline that ignores context."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from repana.corpus.sentence import Sentence
from repana.extraction.batching import windows
from repana.measures import jackknife
from repana.tagging.supertagger import Supertagger


def score(tagger: Supertagger, training: Sequence[Sentence], testing: Sequence[Sentence]) -> dict[str, Any]:
    """Return the test accuracy of the tagger and of a baseline, each as [value, low, high], and the word count.

    The baseline gives each word its most frequent tag in the training set.
    """
    tags_of_form: dict[str, Counter[str | None]] = defaultdict(Counter)
    for form, tag in zip(_forms(training), supertags_of(training), strict=True):
        tags_of_form[form][tag] += 1
    all_tags = Counter(supertags_of(training))
    predictions = {
        "accuracy": [tag for window in windows(testing) for tags in tagger.tag(window) for tag in tags],
        "baseline": [tags_of_form.get(form, all_tags).most_common(1)[0][0] for form in _forms(testing)],
    }
    truth = np.array(supertags_of(testing), dtype=object)
    known = np.array([tag is not None for tag in truth])
    groups = np.array(
        [number % jackknife.GROUPS for number, sentence in enumerate(testing) for _ in sentence.words or ()]
    )[known]
    scores: dict[str, Any] = {"words": int(known.sum())}
    for name, tags in predictions.items():
        replicates = jackknife.over_rows(np.mean, groups, (np.array(tags, dtype=object) == truth)[known])
        scores[name] = [float(replicates[0]), *jackknife.interval(replicates)]
    return scores


def _forms(sentences: Sequence[Sentence]) -> list[str]:
    """Return every word of the sentences, case-folded."""
    return [form.casefold() for sentence in sentences for form in sentence.forms]


def supertags_of(sentences: Sequence[Sentence]) -> list[str | None]:
    """Return the CCG supertag of every word of the sentences, or None where it has none."""
    return [word.tags.get("ccg") for sentence in sentences for word in sentence.words or ()]
