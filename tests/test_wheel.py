import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_the_whole_package_and_no_more_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("repana", "analyses", "data_prep", "tests"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = f"from setuptools.build_meta import build_wheel; build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(site)
    assert held == {path.relative_to(source).as_posix() for path in (source / "repana").rglob("*") if path.is_file()}
    assert {"repana/py.typed", "repana/report/html/report.html"} <= held

    program = "import sys, repana.cli; repana.cli.main(['--help']); print(repana.__file__, 'torch' in sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", program], cwd=site, text=True)
    assert "analyze" in said and said.endswith(f"{site / 'repana' / '__init__.py'} False\n")
