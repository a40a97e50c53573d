"""The notebooks run, and each exercise's check tells its solution from plausible mistakes."""

import re
from pathlib import Path

import pytest
from course.mistakes import MISTAKES

nbformat = pytest.importorskip("nbformat")

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
SOLUTIONS = [path.parent / "solutions" / path.name for path in NOTEBOOKS]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def answers(notebook):
    """The cell of each exercise, by its number."""
    found = ((re.search(r'^check\("(.*?)"', cell.source, re.M), cell) for cell in notebook.cells)
    return {number[1]: cell for number, cell in found if number}


def execute(notebook, folder):
    from nbclient import NotebookClient

    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()


def printed(cell):
    return "".join(output.get("text", "") for output in cell.outputs)


@each(NOTEBOOKS + SOLUTIONS)
def test_notebooks_are_saved_with_figures_and_without_paths(path):
    text = path.read_text("utf-8")
    assert '"image/png"' in text or path in SOLUTIONS
    assert not re.search(
        r'"execution_count": null|"output_type": "error"|"stderr"|site-packages', text
    )


@each(NOTEBOOKS)
def test_every_exercise_is_left_open_and_has_a_solution_and_two_mistakes(path):
    course, solutions = (nbformat.read(x, 4) for x in (path, path.parent / "solutions" / path.name))
    numbers = re.findall(r"^### (\d\.\d) ", "\n".join(cell.source for cell in course.cells), re.M)
    assert len(numbers) >= 5 and numbers == list(answers(course)) == list(answers(solutions))
    for number, cell in answers(course).items():
        assert printed(cell) == f"Exercise {number} is not answered yet.\n"
        assert len(MISTAKES[number]) >= 2
        assert all(old in answers(solutions)[number].source for old, _ in MISTAKES[number])


@pytest.mark.slow
@each(SOLUTIONS)
def test_each_check_accepts_the_solution_and_refuses_the_mistakes(path, monkeypatch):
    """A notebook of solutions begins by running the whole of its course notebook."""
    monkeypatch.delenv("STABLECVX_DATA", raising=False)
    notebook = nbformat.read(path, 4)
    right, wrong = answers(notebook), []
    for number, cell in right.items():
        answer = re.search(r".*^check\(.*?$", cell.source, re.M | re.S)[0]
        for old, new in MISTAKES[number]:
            mistaken = nbformat.v4.new_code_cell(answer.replace(old, new))
            mistaken.metadata.tags = ["raises-exception"]
            notebook.cells.append(mistaken)
            wrong.append((number, new, mistaken))
    execute(notebook, path.parent)
    for number, cell in right.items():
        assert f"Exercise {number} is right." in printed(cell)
    for number, mistake, cell in wrong:
        error = cell.outputs[-1]
        assert error.get("ename") == "WrongAnswer", (number, mistake)
        assert re.fullmatch(rf"Exercise {number}: .+\nHint: .+", error.evalue)


@pytest.mark.slow
def test_the_last_notebook_uses_the_public_files(public_data, monkeypatch):
    """Only its first cell and the one on real data, since the others do not read the files."""
    monkeypatch.setenv("STABLECVX_DATA", str(public_data))
    notebook = nbformat.read(NOTEBOOKS[-1], 4)
    notebook.cells = [cell for cell in notebook.cells if re.search(r"\bos\b", cell.source)]
    execute(notebook, NOTEBOOKS[-1].parent)
    assert "These are King County house prices" in printed(notebook.cells[-1])
