PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
LOWEST := .venv-lowest

.PHONY: graphs demo test test-lowest lint

demo: .venv/bin/oto
	$(BIN)/oto demo

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile
	KERAS_BACKEND=jax $(BIN)/pytest -m any_backend --numprocesses 2 --dist loadfile

# Each dependency is at its lower bound. The test tools are the newest that fit those versions.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST)/bin/python --resolution lowest-direct \
		--extra spiht --extra zarr --output-file $(LOWEST)/lowest.txt pyproject.toml
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/lowest.txt --editable ".[all]"
	$(LOWEST)/bin/pytest --numprocesses 2 --dist loadfile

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
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and the rest into .venv, which takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .

.venv/installed: .venv/bin/oto
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all]"
	touch $@
