PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
SOURCE := benchmarks certs cli gpugate monitor preflight sandbox tools webhook
TIER_FLAG = $(if $(TIER),--tier "$$TIER")

.NOTPARALLEL:
.PHONY: setup demo up down test test-all lint unit integration e2e package bundle release generate oldest bench soak

$(READY): pyproject.toml constraints.txt
	@echo "Installing gpugate and its Python dependencies into .venv (about a minute)"
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

setup: $(READY)

demo: $(READY)
	@$(BIN)/gpugate demo $(TIER_FLAG) $(if $(SCENE),--scene "$$SCENE")

up: $(READY)
	@$(BIN)/gpugate sandbox up $(TIER_FLAG) $(if $(NODES),--nodes "$$NODES") $(if $(CHART_DEFAULTS),--chart-defaults) $(if $(VALUES),--values "$$VALUES")

down: $(READY)
	@$(BIN)/gpugate sandbox down

# `oldest` runs the integration tier on the oldest Kubernetes that the chart accepts. `test-all` includes it.
test test-all oldest: $(READY)
	@$(BIN)/python -m tests.run_tiers $@

# radon lists each function whose cyclomatic complexity is above 20, and any such line fails the target.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	tangled=$$($(BIN)/radon cc --min D --show-complexity $(SOURCE)) && echo "$$tangled" && test -z "$$tangled"
	$(BIN)/python -m tools.generate --check
	$(BIN)/gpugate sandbox tool helm lint --strict charts/gpugate

unit integration e2e package: $(READY)
	$(BIN)/pytest tests/$@

bundle: $(READY)
	@$(BIN)/python -m tools.bundle $(if $(PYTHON_VERSION),--python-version "$$PYTHON_VERSION") $(if $(ARCH),--arch "$$ARCH")

release: $(READY)
	@$(BIN)/python -m tools.release --registry "$$REGISTRY" --output "$${DIST:-dist}" \
	  $(if $(BUILDER),--builder "$$BUILDER") $(if $(PLATFORM),--platform "$$PLATFORM") \
	  $(if $(BASE_IMAGE),--build-arg "BASE_IMAGE=$$BASE_IMAGE") $(if $(DCGM_IMAGE),--build-arg "DCGM_IMAGE=$$DCGM_IMAGE")

generate: $(READY)
	$(BIN)/python -m tools.generate

bench: $(READY)
	$(BIN)/python -m benchmarks $(ONLY)

soak: $(READY)
	$(BIN)/python -m benchmarks.soak $(if $(SEED),--seed "$$SEED") $(if $(MINUTES),--minutes "$$MINUTES")
