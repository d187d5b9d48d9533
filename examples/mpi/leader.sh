#!/usr/bin/env bash
# Runs as rank 0, and starts the MPI ranks on the slots that sapwood holds.
set -euo pipefail
exec mpiexec.mpich -f "$SAPWOOD_HOSTFILE" -n "$SAPWOOD_WIDTH" "$@"
