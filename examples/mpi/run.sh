#!/usr/bin/env bash
# Runs an MPI program over two nodes on this machine. Needs Debian's mpich and libmpich-dev.
set -euo pipefail
sapwood=${SAPWOOD:-sapwood}
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$work"' EXIT
export XDG_STATE_HOME=$work/state
unset SAPWOOD_STATE SAPWOOD_TICKET

mpicc.mpich -O2 -o "$work/pi" "$here/pi.c"
cp "$here/leader.sh" "$work"
cd "$work"

ticket=$XDG_STATE_HOME/sapwood/root/node.ticket
"$sapwood" root --listen 127.0.0.1:0 >/dev/null &
pids+=($!)
until [ -e "$ticket" ]; do
    kill -0 "${pids[0]}"
    sleep 0.1
done
for name in a b; do
    "$sapwood" node --join "$ticket" --name "$name" --slots 2 >/dev/null &
    pids+=($!)
done

"$sapwood" submit --wait --width 4 --leader-only --input pi -- ./leader.sh ./pi
