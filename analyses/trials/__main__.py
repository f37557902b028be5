"""python -m analyses.trials: prints the tables in docs/reproductions/trials.md."""

import argparse
import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from analyses.markdown import show_table
from analyses.trials import coverage, kills, nulls
from repana._utils.errors import ending_in_one_line, require_at_least
from repana._utils.files import write_text
from repana.corpus.readers.prose import read_python_manual
from repana.studies import STUDIES

_KILLED_SENTENCES = 600


def main(arguments: Sequence[str] | None = None) -> None:
    description = "Test intervals, chance levels and resuming."
    parser = argparse.ArgumentParser(prog="python -m analyses.trials", description=description)
    parser.add_argument("trial", choices=("coverage", "nulls", "kills"))
    parser.add_argument("--corpora", type=int, default=400, metavar="N", help="corpora for coverage and nulls")
    parser.add_argument("--sentences", type=int, default=200, metavar="N", help="sentences in each corpus")
    parser.add_argument("--only", nargs="+", choices=STUDIES, metavar="STUDY", help="studies for nulls; by default all")
    parser.add_argument("--kills", type=int, default=20, metavar="N", help="kills of each command")
    options = parser.parse_args(arguments)
    with ending_in_one_line("trials"), tempfile.TemporaryDirectory() as folder:
        require_at_least(1, corpora=options.corpora, kills=options.kills)
        require_at_least(200, sentences=options.sentences)
        title = f"{options.corpora} corpora of {options.sentences} sentences"
        if options.trial == "nulls":
            show_table(title, nulls.summary(nulls.trial(options.corpora, options.sentences, options.only)))
            return
        if options.trial == "coverage":
            show_table(title, coverage.trial(options.corpora, options.sentences))
            return
        corpus = Path(folder, "manual.txt")
        write_text(corpus, "\n".join(one.text for one in islice(read_python_manual(), _KILLED_SENTENCES)))
        show_table("SIGKILL at random moments", kills.trial(corpus, options.kills))


if __name__ == "__main__":
    main()
