PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: graphs demo test lint

demo: .venv/bin/oto
	$(BIN)/oto demo

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile
	KERAS_BACKEND=jax $(BIN)/pytest -m any_backend --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy oto_tf geo
	$(BIN)/lint-imports
	$(BIN)/pytest --quiet tests/test_layout.py

graphs: .venv/installed
	$(BIN)/python -m oto_tf.graphs

# The demo needs no extras, which saves it about 1 GB.
.venv/bin/oto: pyproject.toml constraints.txt
	@$(PYTHON) -c "" 2>/dev/null || { echo "$(PYTHON) was not found, and TensorFlow has no build for a newer Python. Install it, or give its path: make PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and the rest into .venv, which takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .

.venv/installed: .venv/bin/oto
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all]"
	touch $@
