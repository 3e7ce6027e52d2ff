"""The documentation's examples run, its links resolve, and it lists the whole public API."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
from numpydoc.validate import validate

import bayesnb
from bayesnb.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "models" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")  # the guide explains it
@parametrize_pages([page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))])
def test_documentation_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path("spec.toml").write_text(code, "utf-8")
            assert main(["fit", "spec.toml"]) == 0
        else:
            for arguments in re.findall(r"^bayesnb (.*)", code, re.MULTILINE):
                assert main(shlex.split(arguments, comments=True)) == 0


@parametrize_pages(PAGES)
def test_documentation_links_resolve(page):
    for path, anchor in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_api_page_lists_all_public_names():
    text, estimator = (ROOT / "docs" / "api.md").read_text("utf-8"), bayesnb.BayesianNB
    method_names = [name for name in vars(estimator) if not name.startswith(("_", "set_"))]
    assert [name for name in (*bayesnb.__all__, *method_names, *estimator().get_params()) if name not in text] == []


def iter_public_names():
    """Yield the dotted name of every public function, class and method."""
    for module in (bayesnb, bayesnb.inspection, bayesnb.plots, bayesnb.report):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            if inspect.isclass(member := getattr(module, name)):
                methods = (key for key, value in vars(member).items() if inspect.isfunction(value))
                yield from (f"{module.__name__}.{name}.{key}" for key in methods if not key.startswith(("_", "set_")))


# A docstring with a summary, valid sections, every parameter with its type and description, returns and an example.
NUMPYDOC_CHECKS = {"GL06", "GL07", "GL08", "SS01", "PR01", "PR02", "PR03", "PR04", "PR07", "RT01", "RT03", "EX01"}


@pytest.mark.parametrize("name", list(iter_public_names()))
def test_public_docstring_follows_numpydoc(name):
    assert [message for code, message in validate(name)["errors"] if code in NUMPYDOC_CHECKS] == []
