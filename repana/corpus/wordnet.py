"""Look up the WordNet supersenses that a word can have (Levine et al. 2020)."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from repana._utils.errors import RepanaError, option
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Sentence, Word

SUPERSENSE = "supersense"
_NOUNS = (
    "Tops act animal artifact attribute body cognition communication event feeling food group location motive object "
    "person phenomenon plant possession process quantity relation shape state substance time"
)
_VERBS = (
    "body change cognition communication competition consumption contact creation emotion motion perception "
    "possession social stative weather"
)
SUPERSENSES = (
    *("adj.all", "adj.pert", "adv.all"),
    *(f"noun.{name}" for name in _NOUNS.split()),
    *(f"verb.{name}" for name in _VERBS.split()),
    "adj.ppl",
)
"""In the order of WordNet's lexicographer files."""
_MIN_WORD_LENGTH = 4
_STOP_WORDS = frozenset(
    """about above after again against also among another because been before being below between both cannot could
    does doing down during each either else even ever every from further have having here hers herself himself however
    into itself just many might more most much must myself neither never none once only other ought ours ourselves over
    same shall should since some such than that their theirs them themselves then there these they this those though
    through thus under unless until upon very were what when where whether which while whom whose will with within
    without would your yours yourself yourselves""".split()  # noqa: SIM905 - prose is easier to read
)
_ENDINGS = {
    "noun": "s: ses:s xes:x zes:z ches:ch shes:sh men:man ies:y",
    "verb": "s: ies:y es:e es: ed:e ed: ing:e ing:",
    "adj": "er: est: er:e est:e",
    "adv": "",
}
_SENSE_KEY = re.compile(r"([^%\s]+)%[1-5]:([0-3]\d|4[0-4]):")


@dataclass(frozen=True)
class Lexicon:
    """WordNet's lemmas with their supersenses, and its irregular forms."""

    senses: dict[str, set[int]]
    """Each lemma's supersenses, as indices into SUPERSENSES."""
    irregular: dict[str, dict[str, list[str]]]
    """For each part of speech, the lemmas of each irregular form."""
    sha256: str

    def lemmas(self, word: str) -> set[str]:
        """Return the lemmas that a word can be a form of, in any part of speech, including the word itself."""
        lemmas = {word} & self.senses.keys()
        for part, endings in _ENDINGS.items():
            rules = (rule.split(":") for rule in endings.split())
            regular = [word.removesuffix(old) + new for old, new in rules if word.endswith(old)]
            for lemma in self.irregular[part].get(word, regular):
                lemmas |= {lemma for sense in self.senses.get(lemma, ()) if SUPERSENSES[sense].startswith(part)}
        return lemmas

    def allowed(self, word: str) -> frozenset[int]:
        """Return the supersenses that a word can have. Short words, stop words and unknown words have none."""
        word = word.lower().replace(" ", "_")
        if len(word) < _MIN_WORD_LENGTH or word in _STOP_WORDS:
            return frozenset()
        return frozenset(sense for lemma in self.lemmas(word) for sense in self.senses[lemma])


def load_lexicon(folder: str | os.PathLike[str] | None = None) -> Lexicon:
    """Load WordNet from a folder, or by default from the first of the usual folders that has it."""
    usual = (f"{os.environ.get('REPANA_DATA', '.')}/wordnet", "~/nltk_data/corpora/wordnet", "/usr/share/wordnet")
    for root in (Path(name).expanduser() for name in (usual if folder is None else [folder])):
        for candidate in (root, root / "dict"):
            if _find_file(candidate, "index.sense"):
                return _read_lexicon(candidate.resolve())
    raise RepanaError(
        f"{folder or 'WordNet'}: found no index.sense.",
        hint=f"Get WordNet 3.0. Name its dict folder with {option('wordnet')}, or copy it to $REPANA_DATA/wordnet.",
    )


def read_wordnet() -> Iterator[Sentence]:
    """Read each plain word that has exactly one supersense as a sentence of its own."""
    try:
        lexicon = load_lexicon()
    except RepanaError as error:  # the option that names a folder does not apply to a corpus
        raise RepanaError(error.message, "Get WordNet 3.0, and copy its dict folder to $REPANA_DATA/wordnet.") from None
    for lemma in filter(str.isalpha, lexicon.senses):
        if len(allowed := lexicon.allowed(lemma)) == 1:
            yield Sentence(lemma, (Word(0, len(lemma), {SUPERSENSE: SUPERSENSES[min(allowed)]}),))


def _find_file(folder: Path, name: str) -> Path | None:
    """Return the file of that name in a folder, plain or gzipped, or None."""
    return next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)


@cache
def _read_lexicon(folder: Path) -> Lexicon:
    """Parse the sense index and the lists of irregular forms in WordNet's dict folder."""

    def lines(name: str) -> Iterator[tuple[int, str]]:
        if (path := _find_file(folder, name)) is None:
            raise RepanaError(f"{folder}: has no {name}.", hint="Copy it there from WordNet's dict folder.")
        return ((number, line) for number, line in TextFile.open(path).lines() if line.strip())

    senses = defaultdict(set)
    for number, line in lines("index.sense"):
        if not (key := _SENSE_KEY.match(line)):
            raise RepanaError(
                f"{folder / 'index.sense'}, line {number}: not a sense key.", hint="Download WordNet again."
            )
        senses[key[1]].add(int(key[2]))
    irregular = {part: {line.split()[0]: line.split()[1:] for _, line in lines(f"{part}.exc")} for part in _ENDINGS}
    content = [(lemma, sorted(indices)) for lemma, indices in senses.items()], irregular
    return Lexicon(dict(senses), irregular, hashlib.sha256(repr(content).encode()).hexdigest())
