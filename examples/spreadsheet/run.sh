#!/bin/sh
# Give each machine the part that makes the total time lowest, by spreadsheet. Writes to the current folder.
set -eu
here=$(dirname "$0")

# Timings have a standard deviation of 1 minute. Each sheet is a day's work, so aim for few rounds.
cpe-opt init shop.db --arms "$here/arms.csv" --assignment --minimize \
    --sigma 1 --delta 0.05 --tolerance 0.5 --rounds 4 --seed 0

until cpe-opt status shop.db --json | grep -q '"done": true'; do
    cpe-opt ask shop.db > sheet.csv
    python "$here/fill_sheet.py" sheet.csv  # in real life: time each row, and type the minutes under "value"
    cpe-opt tell shop.db sheet.csv
done

cpe-opt report shop.db -o shop.html
