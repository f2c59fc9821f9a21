PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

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

# The demo needs no extras, which saves it about 1 GB.
.venv/bin/oto: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and the rest into .venv, which takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .

.venv/installed: .venv/bin/oto
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all]"
	touch $@
