# Any Python 3 with pip or venv. It only installs uv, which finds or downloads .python-version.
PYTHON ?= python3
# TORCH=cpu selects torch's CPU build. A marker file in .venv keeps the choice for later commands.
TORCH ?= $(patsubst .venv/torch-%,%,$(wildcard .venv/torch-*))

BIN := .venv/bin
VENV_MARKER := .venv/$(if $(TORCH),torch-$(TORCH),pyvenv.cfg)
UV := $(if $(shell command -v uv 2>/dev/null),uv,.uv/bin/uv)
INSTALL := $(UV) pip install --python .venv --constraint constraints.txt $(TORCH:%=--torch-backend %)
# Three workers keep two cores busy, because some tests wait on servers and schedules.
PYTEST := $(BIN)/pytest -n 3 --dist worksteal

# Trust the operating system's certificates, as pip does.
export UV_SYSTEM_CERTS ?= true
# uv compiles no bytecode. The demo imports a small part of what is installed, so it is fastest to
# let Python compile each module on first import, provided that it may cache the result.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test test-quick lint docs

demo: .venv/installed
	$(BIN)/tradetrial demo

# Also compiles all bytecode, for commands that may not write it. Some packages ship invalid files.
install: .venv/installed
	$(BIN)/python -m compileall -qq -j 0 .venv/lib markets warehouse features models pipelines || true

test: .venv/installed-dev
	$(PYTEST)

test-quick: .venv/installed-dev
	$(PYTEST) -m 'not slow'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/generate.py

# Runs outside the checkout, where pyenv would refuse to start without the .python-version release.
.uv/bin/uv:
	cd / && set -- --quiet --constraint "$(CURDIR)/constraints.txt" uv && \
	if $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		$(PYTHON) -m pip install --target "$(CURDIR)/.uv" "$$@"; \
	else \
		$(PYTHON) -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/python" -m pip install "$$@"; \
	fi

$(VENV_MARKER): .python-version | $(filter .uv/%,$(UV))
	$(UV) venv --clear --seed .venv
	touch $@

.venv/installed: $(VENV_MARKER) pyproject.toml constraints.txt | $(filter .uv/%,$(UV))
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
