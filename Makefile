# Each target sets up what it needs. uv goes into .tools, and finds or fetches Python 3.14 for .venv.
UV := .tools/bin/uv
RUN := $(UV) run --frozen
PYTEST := $(RUN) pytest --numprocesses 2 --dist loadgroup
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
INSTALL := $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq >/dev/null

.PHONY: example test validate lint docs notebooks browser font

example: $(UV)
	$(RUN) --no-dev bayesnb fit models/students.toml
	$(RUN) --no-dev bayesnb fit models/penguins.toml

test: lint browser font
	$(PYTEST) -m "not slow"

# The slow tests: simulations, comparisons with PyMC's samplers, the tutorials and the manual's examples.
validate: $(UV) font
	$(PYTEST) -m slow

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

# Builds the manual, the tutorials and the API reference into site/index.html.
docs: $(UV)
	rm -rf site docs/generated
	$(RUN) --group docs sphinx-build -q -W -c docs -d site/.doctrees . site

# Reruns the tutorials, which are committed with their outputs, and redraws the README's pictures.
notebooks: $(UV) font
	$(RUN) python -m notebooks.remake
	$(RUN) python -m docs.images.remake

# The report is tested in Chromium.
browser:
	@command -v chromium >/dev/null || { $(INSTALL) chromium; }

# The students' plots need a font that has Chinese characters.
font:
	@fc-list :lang=zh 2>/dev/null | grep -q . || { $(INSTALL) fontconfig fonts-wqy-microhei; }

$(UV):
	python3 -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv
