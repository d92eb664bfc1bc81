PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest
TWO_WORKERS := --numprocesses 2 --dist loadfile --no-loadscope-reorder
END_TO_END := tests/flows/test_faults.py tests/cli/test_up.py tests/cli/test_newcomer.py tests/flows/test_storage.py \
	tests/flows/test_report.py tests/lib/ingest/extract/test_database.py

.PHONY: install demo test end-to-end test-and-end-to-end cluster lint packaging portable lowest constraints

install: $(INSTALLED)

# Without bytecode, Prefect's server takes several times as long to start. A few packages ship files that do not compile.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -qq -j0 .venv/lib flows tasks lib src || true
	touch $@

demo: $(INSTALLED)
	$(BIN)/nightmill demo

# Two workers with one thread each, since the tests' arrays are too small to gain from more. In order, the files
# with few, slow tests come first, and neither worker is left with one at the end.
test: $(INSTALLED)
	$(PYTEST) $(TWO_WORKERS) $(addprefix --ignore ,tests/cluster tests/portable $(END_TO_END))

# The slowest tests: killed runs, `up`, a new user's commands, every command on S3, the report, and database servers.
end-to-end: $(INSTALLED)
	$(PYTEST) $(TWO_WORKERS) $(END_TO_END)

# Both in one run, in which each worker loads the libraries and starts its servers once.
test-and-end-to-end: $(INSTALLED)
	$(PYTEST) $(TWO_WORKERS) $(addprefix --ignore ,tests/cluster tests/portable)

# The compose file's services as real processes. It needs PostgreSQL, SeaweedFS's `weed` and `docker-compose`.
cluster: $(INSTALLED)
	$(PYTEST) tests/cluster

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

packaging: $(INSTALLED)
	bash .ci/packaging

# Serves each registered model from an environment that has only its requirements.
portable: $(INSTALLED)
	$(PYTEST) tests/portable

# The tests on the lowest versions that pyproject.toml allows.
lowest: $(INSTALLED)
	bash .ci/lowest

# Pin what is installed now. A local label such as torch's +cpu names a build that other machines do not have.
constraints:
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip --exclude setuptools | sed 's/+.*//' > constraints.txt
