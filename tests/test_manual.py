"""The examples in the docs, and the installed package."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stablecvx

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@each(PAGES)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", path.read_text("utf-8"))
    assert [link for link in links if not (path.parent / link).exists()] == []


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`([\w/]+/[\w.]+)`", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    missing = [x for x in named if not ((ROOT / x).exists() or (ROOT / "stablecvx" / x).exists())]
    assert len(named) > 20 and missing == []


def test_the_citation_and_the_changelog_name_this_version():
    assert f"\nversion: {stablecvx.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {stablecvx.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_every_public_argument_is_described():
    modules = [
        stablecvx,
        *filter(inspect.ismodule, (getattr(stablecvx, x) for x in stablecvx.__all__)),
    ]
    public = {getattr(module, name) for module in modules for name in module.__all__}
    functions = [
        x for x in public if callable(x) and not (isinstance(x, type) and issubclass(x, Exception))
    ]
    missing = [
        (function.__name__, name)
        for function in functions
        for name in inspect.signature(function).parameters
        if name[0] != "_" and not re.search(rf"\b{name}\b", inspect.getdoc(function))
    ]
    assert missing == []


@pytest.mark.slow
@each([page for page in PAGES if blocks(page, "python")])
def test_python_examples(path, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(path, "python")), "utf-8")
    environment = {**os.environ, "MPLBACKEND": "Agg"}
    assert (
        subprocess.run([sys.executable, "example.py"], cwd=tmp_path, env=environment).returncode
        == 0
    )


@pytest.mark.slow
@each([page for page in PAGES if blocks(page, "bash")])
def test_command_examples(path, tmp_path, request):
    script = "\n".join(blocks(path, "bash"))
    if "data/" in script:
        (tmp_path / "data").symlink_to(request.getfixturevalue("public_data"))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment).returncode == 0
    assert list(tmp_path.rglob("*.html"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(source, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "data"))
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, copy], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, requirement], check=True)
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}, "text": True}
    where = [sys.executable, "-c", "import stablecvx; print(stablecvx.__file__)"]
    assert str(site) in subprocess.check_output(where, **options)
    assert (site / "stablecvx" / "py.typed").exists()
    assert (site / "stablecvx" / "studies/reproduction/published.csv").exists()
    assert "Certified" in subprocess.check_output([site / "bin" / "stablecvx", "demo"], **options)
