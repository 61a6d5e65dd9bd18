#!/bin/sh
# Give each machine the part that makes the total time lowest, by spreadsheet. Writes to the current folder.
set -eu
here=$(dirname "$0")

# Timings have a standard deviation of 1 minute. Each sheet is a day's work, so aim for few rounds.
cpe-opt init shop.db --arms "$here/arms.csv" --assignment --minimize \
    --sigma 1 --delta 0.05 --tolerance 0.5 --rounds 3 --seed 0

while true; do
    cpe-opt ask shop.db > sheet.csv
    [ "$(wc -l < sheet.csv)" -gt 1 ] || break  # a header alone: there is nothing more to measure
    python3 "$here/fill_sheet.py" sheet.csv  # in real life: time each row, and type the minutes under "value"
    cpe-opt tell shop.db sheet.csv
done

cpe-opt report shop.db -o shop.html
