"""The studies speak of sentences and words. This says the same of images and molecules."""

import re
from dataclasses import replace

from repana.results.charts import Chart, Outcome

_NOUNS = {
    "images": {"a sentence": "an image", "sentences": "images", "sentence": "image", "words": "patches"},
    "molecules": {"sentences": "molecules", "sentence": "molecule", "words": "atoms"},
}


def reworded(text: str, domain: str) -> str:
    nouns = _NOUNS.get(domain)
    return re.sub(rf"(?<![\w-])({'|'.join(nouns)})(?![\w-])", lambda found: nouns[found[0]], text) if nouns else text


def in_own_words(outcome: Outcome, domain: str) -> Outcome:
    def chart(one: Chart) -> Chart:
        texts = {name: reworded(getattr(one, name), domain) for name in ("caption", "reading", "sample")}
        panels = tuple(replace(panel, title=reworded(panel.title, domain)) for panel in one.panels)
        return replace(one, panels=panels, caption=texts["caption"], reading=texts["reading"], sample=texts["sample"])

    return replace(
        outcome,
        charts=tuple(map(chart, outcome.charts)),
        warnings=tuple(reworded(text, domain) for text in outcome.warnings),
        omissions=tuple(reworded(text, domain) for text in outcome.omissions),
        skipped=outcome.skipped and reworded(outcome.skipped, domain),
    )
