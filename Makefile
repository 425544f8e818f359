# Python 3.11 or later. Label Studio pins an older RQ, so it has an environment of its own.
PYTHON ?= python3
SAMPLE ?= chinese

.PHONY: install demo test faults lint

install: .venv/installed .venv-label-studio/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -c constraints.txt -e '.[dev]'
	@# Only for the adapter's test. Its own requirements would bring Flask 1.
	.venv/bin/pip install --quiet -c constraints.txt --no-deps label-studio-ml label-studio-tools colorama
	touch $@

.venv-label-studio/installed: constraints-label-studio.txt
	$(PYTHON) -m venv .venv-label-studio
	.venv-label-studio/bin/pip install --quiet -c constraints-label-studio.txt label-studio
	touch $@

demo: install
	@exec .venv/bin/python -m examples.demo --sample $(SAMPLE)

test: install
	.venv/bin/pytest $(ARGS)

faults: install
	.venv/bin/pytest tests/studio/faults -m "thorough or not thorough" $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.ci/types
