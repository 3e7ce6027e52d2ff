"""Write the .xls files in workbooks/. It takes xlwt and LibreOffice, which the tests don't need."""

import subprocess
import tempfile
from pathlib import Path

import xlwt

FOLDER = Path(__file__).parent / "workbooks"

book = xlwt.Workbook()
book.add_sheet("plain").write(0, 0, "x")
book.get_sheet("plain").write(1, 0, 7)
for name, formula in [("doubled", "B{}*2"), ("zeros", "B{}*0")]:
    sheet = book.add_sheet(name)
    for column, heading in enumerate("yuv"):
        sheet.write(0, column, heading)
    sheet.write_merge(1, 2, 0, 0, "a")
    sheet.write(3, 0, "b")
    for row in (1, 2, 3):
        sheet.write(row, 1, row)
        sheet.write(row, 2, xlwt.Formula(formula.format(row + 1)))
book.save(FOLDER / "uncomputed.xls")

with tempfile.TemporaryDirectory() as scratch:
    convert = ["soffice", "--headless", "--convert-to", "xls", "--outdir", scratch, FOLDER / "uncomputed.xls"]
    subprocess.run(convert, check=True)
    (FOLDER / "computed.xls").write_bytes(Path(scratch, "uncomputed.xls").read_bytes())
