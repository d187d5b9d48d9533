#!/usr/bin/env bash
# Emulates one topology: prints its bound, runs it, and leaves a report in the working folder.
# Usage: scripts/emulate.sh TOPOLOGY [FLAGS OF sapwood emulate...]
set -euo pipefail

if [ $# -eq 0 ]; then
  echo "usage: $0 TOPOLOGY [--tasks N] [other flags of sapwood emulate]" >&2
  exit 2
fi
if [ -z "${SAPWOOD:-}" ]; then
  project=$(dirname "$0")/..
  cargo build --quiet --release --manifest-path "$project/Cargo.toml"
  SAPWOOD=${CARGO_TARGET_DIR:-$project/target}/release/sapwood
fi
report=$(basename "$1" .toml).html

"$SAPWOOD" bound "$1" | sed -n '/^At most/,$p'
"$SAPWOOD" emulate "$@" --html "$report"
echo "The report is in $report."
