import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_folder_of_the_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT / "service") for path in (ROOT / "service").rglob("*.py")}
    assert set(listed) == {"clserve.cl", *(".".join(("clserve", *folder.parts)) for folder in folders)}
