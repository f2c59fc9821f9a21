from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(path, 4).cells)


def test_the_notebooks_run_and_draw(tmp_path, monkeypatch):
    """One kernel runs them all, with its names cleared in between, so that TensorFlow starts once."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    books = [nbformat.read(path, 4) for path in NOTEBOOKS]
    cells = [
        cell for book in books for cell in (nbformat.v4.new_code_cell("%reset_selective -f ^[A-Za-z]"), *book.cells)
    ]
    for number, cell in enumerate(cells):
        cell.id = str(number)
    together = nbformat.v4.new_notebook(metadata=books[0].metadata)
    together.cells = cells
    NotebookClient(together, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert len(books) == 4
    for book in books:
        assert any("image/png" in output.get("data", {}) for cell in book.cells for output in cell.get("outputs", ()))
