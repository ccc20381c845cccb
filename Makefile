PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# The release that the project is developed against. Users bring their own.
TORCH ?= torch==2.13.0

.PHONY: demo test lint

demo: $(VENV)/installed
	@set -e; copy=$$(mktemp -d); trap 'rm -rf "$$copy"' EXIT; \
	cp fixtures/saved-tensor-overwritten/residual/*.py "$$copy"; cd "$$copy"; \
	"$(BIN)/fixgraph" apply . --python "$(BIN)/python"; \
	echo; echo "The repaired program trains:"; "$(BIN)/python" train.py

test: $(VENV)/installed
	"$(BIN)/pytest" -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/installed
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/mypy" benchmarks

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/pip" install --quiet "$(TORCH)"
	"$(BIN)/pip" install --quiet --editable ".[torch,dev]"
	touch "$@"
