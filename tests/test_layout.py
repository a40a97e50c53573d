import ast
from importlib.util import resolve_name
from pathlib import Path

import stablecvx

PACKAGE = Path(stablecvx.__file__).parent
# Each part may import only from those before it.
LAYERS = [
    *("_version", "errors", "programs", "_files", "metrics", "diagnostics", "solvers"),
    *("alternation", "_evaluation", "estimators", "datasets", "weighting", "tuning", "io"),
    *("reporting", "studies", "cli"),
]


def imports(part):
    found = set()
    for file in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/*.py")]:
        package = ".".join(file.relative_to(PACKAGE.parent).parts[:-1])
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = resolve_name("." * node.level + (node.module or ""), package)
                found |= {f"{module}.{alias.name}".split(".")[1] for alias in node.names}
    return found - {part}


def test_imports_flow_one_way():
    for index, part in enumerate(LAYERS):
        assert imports(part) <= set(LAYERS[:index]), part
    assert imports("programs") <= {"errors"}
    assert "programs" in imports("solvers")


def test_the_api_page_names_everything_public():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    modules = [
        stablecvx,
        *(getattr(stablecvx, name) for name in LAYERS if name in stablecvx.__all__),
    ]
    assert [name for module in modules for name in module.__all__ if name not in page] == []
