"""python -m analyses [RECIPE] [--recompute]: redraws the committed figures from their tables, or measures them anew."""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

import repana
from analyses import pretrained
from analyses.claims import Curves, write_claims
from repana.report.page import write_figures
from repana.report.run import RUN

RECIPES = {"pretrained": pretrained}
ROOT = Path(__file__).parent.parent


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m analyses", description="Regenerates the figures under figures/.")
    parser.add_argument("recipe", nargs="?", choices=RECIPES, help="all of them if not given")
    parser.add_argument("--recompute", action="store_true", help="run the models, going on from any earlier try")
    parser.add_argument("--preset", choices=("smoke", "small", "paper"), default="small")
    parser.add_argument("--runs", type=Path, default=ROOT / "runs", help="where the states and the report go")
    parser.add_argument("--figures", type=Path, help="where the tables and figures go; figures/ for the small preset")
    options = parser.parse_args(arguments)
    usual = ROOT / "figures" if options.preset == "small" else options.runs / f"figures-{options.preset}"
    try:
        for name in [options.recipe] if options.recipe else RECIPES:
            folder = (options.figures or usual) / name
            if options.recompute:
                run = options.runs / f"{name}-{options.preset}"
                RUN.check_usable(folder, overwrite=False)
                RECIPES[name].compute(options.preset, run)
                publish(run, folder, f"{name}, preset {options.preset}")
                print(f"Report: {run / 'report.html'}")
            published = repana.open_run(folder)
            write_figures(published)
            write_claims(folder / "claims.csv", RECIPES[name].claims(Curves(published.results)))
            print(f"Figures and claims: {folder}")
    except repana.RepanaError as error:
        raise SystemExit(str(error)) from None


def publish(run: Path, folder: Path, stamp: str) -> None:
    """Copies a run's record and tables. Its states and its passages of the corpus stay behind."""
    for part in ("results", "figures"):
        shutil.rmtree(folder / part, ignore_errors=True)
    shutil.copytree(run / "results", folder / "results")
    RUN.write(folder, {**RUN.read(run), "stamp": stamp})


if __name__ == "__main__":
    main()
