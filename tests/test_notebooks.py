import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def outputs(book):
    return [output for cell in book.cells for output in cell.get("outputs", ())]


def has_picture(book):
    return any("image/png" in output.get("data", {}) for output in outputs(book))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_small_with_its_pictures_and_no_errors(path):
    book = nbformat.read(path, 4)
    assert has_picture(book) and path.stat().st_size < 700_000
    assert not any(output.output_type == "error" or output.get("name") == "stderr" for output in outputs(book))


def test_the_notebooks_run_and_draw(tmp_path, monkeypatch):
    """One kernel runs them all, with its names cleared in between, so that TensorFlow starts once."""
    monkeypatch.delenv("MPLBACKEND", raising=False)
    shutil.copy(FOLDER / "trees.keras", tmp_path)
    books = [nbformat.read(path, 4) for path in NOTEBOOKS]
    cells = [
        cell for book in books for cell in (nbformat.v4.new_code_cell("%reset_selective -f ^[A-Za-z]"), *book.cells)
    ]
    for number, cell in enumerate(cells):
        cell.id = str(number)
    together = nbformat.v4.new_notebook(metadata=books[0].metadata)
    together.cells = cells
    NotebookClient(together, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert len(books) == 4 and all(map(has_picture, books))
