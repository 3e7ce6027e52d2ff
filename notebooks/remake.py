"""Run the tutorials and save them with their outputs: python -m notebooks.remake [NOTEBOOK ...]"""

import base64
import io
import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode
from PIL import Image

NOTEBOOK_DIRECTORY = Path(__file__).parent
NOTEBOOKS = sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb"))
# Python prints a warning as "file:line: Category: message", and then that line of the file.
WARNING = re.compile(r"^\S.*?:\d+: (\w*Warning: .*\n)(?:  \S.*\n)?", re.MULTILINE)
PROGRESS_BAR = re.compile(r".*\r")  # shown only when a fit happens to be slow


def run_notebook(notebook: NotebookNode) -> None:
    """Execute the notebook in place, compress its images, and strip local paths and progress bars from its outputs."""
    NotebookClient(
        notebook,
        timeout=600,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": NOTEBOOK_DIRECTORY}},
    ).execute()
    notebook.metadata.language_info = {"name": "python"}
    for output in list_outputs(notebook):
        if "text" in output:
            output.text = WARNING.sub(r"\1", PROGRESS_BAR.sub("", output.text))
        if encoded_png := output.get("data", {}).get("image/png"):
            output.data["image/png"] = base64.b64encode(compress_png(base64.b64decode(encoded_png))).decode()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("text") != ""]


def list_outputs(notebook: NotebookNode) -> list[NotebookNode]:
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def compress_png(png: bytes) -> bytes:
    """Quantise a PNG image to 256 colours, which more than halves its size with no visible change."""
    image, buffer = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    # The default method allocates the palette by area, which distorts the colours of small markers.
    image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(buffer, "png", optimize=True)
    return buffer.getvalue()


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        tutorial = nbformat.read(path, as_version=4)
        run_notebook(tutorial)
        nbformat.write(tutorial, path)
        print(f"{path.name}: {path.stat().st_size / 1000:.0f} KB")
