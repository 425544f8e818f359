"""The project's shape: its floors, its wheel, and what its command loads."""

import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FLOORS = {"corpus": 1, "dictionary": 2, "sampling": 2, "model": 2, "loop": 3, "backend": 4, "cli": 5}
# Libraries that only one folder may import.
OWNERS = {
    "torch": "model",
    "transformers": "model",
    "flask": "backend",
    "rq": "backend",
    "label_studio_sdk": "backend",
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("folder", FLOORS)
def test_imports_run_down_the_floors(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for package, *inner in imports(path):
            assert OWNERS.get(package, folder) == folder, f"{path} imports {package}"
            if package == "spanloop" and inner[0] != folder:
                assert FLOORS[inner[0]] < FLOORS[folder], f"{path} imports {inner[0]}"


@pytest.mark.parametrize("module", ["spanloop.cli.main", "spanloop.backend.server"])
def test_the_command_and_the_server_start_without_torch_or_the_sdk(module):
    code = f"import sys, {module}; print(*{{'torch', 'label_studio_sdk'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_wheel_holds_every_source_file(tmp_path):
    for folder in FLOORS:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"spanloop/{path.relative_to(tmp_path)}" for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
