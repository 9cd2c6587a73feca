# PYTHON names the interpreter. Without it, scripts/find-python searches for this version.
PYTHON_VERSION := $(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# A redis-server from conda-forge goes into .tools, and a Python into .tools-python.
export PATH := $(PATH):$(CURDIR)/.tools/bin:$(CURDIR)/.tools-python/bin

.PHONY: run test test-long lint docs pins FORCE

## Start tactful: the bot if .env has a platform token, else the terminal chat. ARGS=doctor runs another command.
run: $(VENV)/runtime.installed
	@scripts/install-redis --unless-configured
	@$(BIN)/tactful $(ARGS)

## Run the linters and the default test suite. ARGS are passed to pytest.
test: lint
	@scripts/install-redis
	$(BIN)/pytest -n 2 $(ARGS)

## Run the long fault, fuzz and leak tests. For example: ARGS="tests/chaos --seed 2 --scale 0.1".
## The fuzz tests are skipped if atheris cannot be installed: it has wheels only for Linux.
test-long: $(VENV)/dev.installed
	@scripts/install-redis
	-@$(BIN)/pip install -qq --disable-pip-version-check --group fuzz
	$(BIN)/pytest -m long -ra --show-capture=no $(ARGS)

## Check style, formatting, import rules and types.
lint: $(VENV)/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

## Regenerate the settings and command references.
docs: $(VENV)/dev.installed
	$(BIN)/python -m scripts.settings_reference
	$(BIN)/python -m scripts.command_reference

## Recompile the pinned requirements after a change to pyproject.toml. ARGS=--upgrade upgrades every pin.
pins: $(VENV)/dev.installed
	$(COMPILE) $(ARGS) -o requirements/dev.txt --all-extras --group dev
	$(COMPILE) $(ARGS) -o requirements/runtime.txt --constraint requirements/dev.txt
COMPILE = $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version $(PYTHON_VERSION) --no-header --no-annotate

$(VENV)/%.installed: requirements/%.txt pyproject.toml $(VENV)/pyvenv.cfg
	@echo "Installing the $* requirements into $(VENV)..."
	@$(BIN)/pip install -qq --disable-pip-version-check --requirement $< --editable .
	@touch $@

# Checked on every run. The requirements are reinstalled only if the script rewrites this file.
$(VENV)/pyvenv.cfg: FORCE
	@scripts/create-venv $(VENV)
