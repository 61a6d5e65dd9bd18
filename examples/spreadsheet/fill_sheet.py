"""Stand in for the person with the stopwatch: fill a sheet's `value` column with simulated minutes."""

import csv
import random
import sys
from pathlib import Path

MINUTES = {
    "Lathe 1": {"axle": 11.0, "bracket": 17.0, "flange": 12.0, "hinge": 16.0},
    "Lathe 2": {"axle": 11.5, "bracket": 18.0, "flange": 14.0, "hinge": 15.5},
    "Mill": {"axle": 19.0, "bracket": 12.0, "flange": 13.5, "hinge": 13.0},
}

sheet = Path(sys.argv[1])
header, *rows = csv.reader(sheet.read_text(encoding="utf-8").splitlines())
luck = random.Random(rows[0][0][:-5])  # an id's last five digits differ between studies
with sheet.open("w", encoding="utf-8", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(header)
    for trial, arm, _ in rows:
        part, machine = arm.split(" on ")
        writer.writerow([trial, arm, f"{luck.gauss(MINUTES[machine][part], 1):.2f}"])
