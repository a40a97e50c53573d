"""Build the manual as a site that needs no network: ``python tools/build_site.py [FOLDER]``.

The pages are gathered with the README, the notebooks and the API reference, and Zensical builds
them. Each formula then becomes a drawing, so that it looks the same in every browser.
"""

import html
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import nbformat
import ziamath

import stablecvx

ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"index.md": "README.md"} | {x: x for x in ("CONTRIBUTING.md", "CHANGELOG.md")}
MATH = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
#: Formulas are drawn at this size, and the text around them has the second.
FORMULA_SIZE, TEXT_SIZE = 22, 20


def reference() -> dict[str, str]:
    """A page for each public module. A name that is in two of them is described once."""
    public = (getattr(stablecvx, name) for name in stablecvx.__all__)
    pages, seen = {}, set()
    for module in (stablecvx, *(each for each in public if isinstance(each, ModuleType))):
        names = [x for x in module.__all__ if callable(getattr(module, x)) and x not in seen]
        seen.update(names)
        entries = (f"::: {module.__name__}.{name}" for name in names)
        pages[f"reference/{module.__name__}.md"] = "\n\n".join([f"# {module.__name__}", *entries])
    return pages


def notebook(path: Path) -> str:
    """Its cells as Markdown, with the outputs that were saved."""
    parts = []
    for cell in nbformat.read(path, 4).cells:
        is_code = cell.cell_type == "code"
        parts.append(f"```python\n{cell.source}\n```" if is_code else cell.source)
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if "image/png" in data:
                source = f"data:image/png;base64,{data['image/png'].strip()}"
                parts.append(f'<img alt="The figure that this code draws" src="{source}">')
            elif "text/html" in data:
                parts.append(re.search(r"<table.*</table>", data["text/html"], re.DOTALL)[0])
            else:
                parts.append(f"```text\n{output.get('text') or data['text/plain']}\n```")
    return "\n\n".join(parts).replace('<table border="1" class="dataframe">', "<table>")


def with_site_links(page: str) -> str:
    """Links are written for the repository. The site leaves out the exercises' solutions."""
    page = re.sub(r"\[([^]]*)\]\([./]*notebooks/(?:solutions|checks)[^)]*\)", r"\1", page)
    page = re.sub(r"\]\((docs/|\.\./(?=notebooks/|CONTRIBUTING))", "](", page)
    return page.replace("](../docs/", "](../").replace(".ipynb)", ".md)")


def gather(folder: Path) -> None:
    """Write all the pages, and the settings that list them."""
    notebooks = sorted(ROOT.glob("notebooks/*.ipynb"))
    generated = {
        "Course": {f"notebooks/{path.stem}.md": notebook(path) for path in notebooks},
        "Reference": reference(),
    }
    files = {path.name: path for path in ROOT.glob("docs/*.md")}
    files |= {name: ROOT / source for name, source in ROOT_PAGES.items()}
    pages = {name: path.read_text("utf-8") for name, path in files.items()}
    shutil.copytree(ROOT / "docs", folder / "docs")
    for name, page in (pages | generated["Course"] | generated["Reference"]).items():
        (folder / "docs" / name).parent.mkdir(exist_ok=True)
        (folder / "docs" / name).write_text(with_site_links(page), "utf-8")

    text = (ROOT / "tools/site.yml").read_text("utf-8")
    for title, section in generated.items():
        text = text.replace(f"GENERATED_{title.upper()}", ", ".join(section))
    (folder / "mkdocs.yml").write_text(text, "utf-8")
    shutil.copy(ROOT / "tools/site_docstrings.py", folder)


@cache
def drawing(tex: str, inline: bool) -> str:
    # ziamath has no bold digits but these characters, and sets an array's columns too closely.
    adjusted = re.sub(r"\\mathbf\s*(\{1\}|1)", "{𝟏}", tex).replace("&", r"\;\; &")
    formula = ziamath.Latex(adjusted, size=FORMULA_SIZE, inline=inline)
    svg = formula.svg()
    _, top, width, height = map(float, re.search(r'viewBox="(.*?)"', svg)[1].split())
    lengths = {"width": width, "height": height, "vertical-align": -top - height}
    style = "; ".join(f"{name}: {length / TEXT_SIZE:.3f}em" for name, length in lengths.items())
    return svg.replace(
        "<svg", f'<svg role="img" aria-label="{html.escape(tex)}" style="{style}"', 1
    )


def with_drawn_formulas(page: str) -> str:
    def drawn(found: re.Match) -> str:
        tag, tex = found[1], html.unescape(found[2])
        return f'<{tag} class="formula">{drawing(tex, tag == "span")}</{tag}>'

    return MATH.sub(drawn, page).replace("::</p>", ":</p>")


def main(site: str = "site") -> None:
    ziamath.config.svg2, ziamath.config.precision = False, 2
    with TemporaryDirectory() as scratch:
        gather(folder := Path(scratch))
        subprocess.run(
            [sys.executable, "-m", "zensical", "build", "--strict"], cwd=folder, check=True
        )
        for page in folder.glob("site/**/*.html"):
            page.write_text(with_drawn_formulas(page.read_text("utf-8")), "utf-8")
        shutil.copytree(folder / "site", site, dirs_exist_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
