import ast
import graphlib
from importlib.util import resolve_name
from inspect import ismodule
from pathlib import Path

import cvxpy as cp

import stablecvx

PACKAGE = Path(stablecvx.__file__).parent
# Each part may import only from those before it.
LAYERS = [
    *("about", "errors", "_common", "boundary", "autodiff", "moments", "terms", "losses", "form"),
    *("kkt", "steps", "dual", "_engine.solvers", "certificate", "alternation", "_engine"),
    *("programs", "solvers", "metrics", "diagnostics", "evaluation", "estimators", "deep"),
    *("datasets", "weighting", "selection", "tuning", "tables", "model_files", "reporting"),
    *("baselines", "studies", "cli"),
]


def part_of(name):
    """The package or module that a dotted name is in. Each of the engine's packages counts."""
    _, top, inner, *_ = *name.split("."), "", ""
    if top != "_engine" or not (PACKAGE / top / (inner or "none")).is_dir():
        return top
    return "_engine.solvers" if inner == "solvers" else inner


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


class Module:
    def __init__(self, file):
        parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
        self.name = ".".join(parts).removesuffix(".__init__")
        self.package, self.part = ".".join(parts[:-1]), part_of(".".join(parts))
        self.nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))

    def imports(self):
        """The full name of everything that it imports from the project, in functions too."""
        for node in self.nodes:
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), self.package)
                names = [f"{module}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from (name for name in names if name.startswith("stablecvx."))

    def defines(self):
        for node in self.nodes:
            if isinstance(node, ast.FunctionDef):
                yield node.name
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                yield getattr(node, "attr", None) or getattr(node, "id", None)


MODULES = {module.name: module for module in map(Module, PACKAGE.rglob("*.py"))}


def test_imports_flow_one_way():
    assert {module.part for module in MODULES.values()} == {*LAYERS, "__init__", "__main__"}
    for module in filter(lambda module: module.part in LAYERS, MODULES.values()):
        allowed = LAYERS[: LAYERS.index(module.part) + 1]
        assert [x for x in module.imports() if part_of(x) not in allowed] == [], module.name


def test_no_modules_import_one_another_in_a_circle():
    def source(name):
        return name if name in MODULES else name.rpartition(".")[0]

    graph = {name: set(map(source, module.imports())) for name, module in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_package_imports_anothers_private_names():
    found = [
        (module.name, name)
        for module in MODULES.values()
        for name in module.imports()
        for depth, piece in enumerate(name.split("."))
        if depth > 1 and is_private(piece) and ".".join(name.split(".")[:depth]) != module.package
    ]
    assert found == []


def test_no_package_uses_anothers_private_attributes():
    """This covers CVXPY's and scikit-learn's too, but for two methods of a CVXPY atom."""
    defined = {"stablecvx._engine.boundary": {"_domain", "_grad"}}
    for module in MODULES.values():
        defined.setdefault(module.package, set()).update(module.defines())
    found = [
        (module.name, node.attr)
        for module in MODULES.values()
        for node in module.nodes
        if isinstance(node, ast.Attribute) and is_private(node.attr)
        if node.attr not in defined[module.package]
    ]
    assert found == []


def test_only_the_boundary_reaches_inside_cvxpy():
    def reaches_inside(node):
        if isinstance(node, ast.ImportFrom):
            return (node.module or "").startswith("cvxpy.")
        if not isinstance(node, ast.Attribute):
            return False
        is_submodule = ast.unparse(node.value) == "cp" and ismodule(getattr(cp, node.attr, None))
        return is_submodule or node.attr in ("save_value", "unpack", "unpack_results")

    found = [x for x in MODULES.values() if any(map(reaches_inside, x.nodes))]
    assert {module.part for module in found} == {"boundary"} and len(found) <= 3


def test_the_api_page_names_everything_public():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    modules = [
        stablecvx,
        *(getattr(stablecvx, name) for name in LAYERS if name in stablecvx.__all__),
    ]
    assert [name for module in modules for name in module.__all__ if name not in page] == []
