#!/bin/bash
# Runs the jobs of tests/resume.rs with a released binary, and keeps what it remembers and lands.
#
#   tests/resume/make.sh SAPWOOD tests/resume/format-1
set -euo pipefail
sapwood=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
fixture=$(realpath -m "$2")
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$fixture"
cp -r "$here/given" "$fixture/work"
cd "$fixture/work"
while IFS=$'\t' read -ra job; do
    # Outputs are remembered by their absolute paths, and this one holds wherever the test runs.
    "$sapwood" run --state "$state" -j 2 --out /proc/self/cwd/out "${job[@]}" < /dev/null
done < "$here/jobs.tsv"
cp "$state"/runs/*/resume.sqlite "$fixture"
