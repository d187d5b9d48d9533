#!/usr/bin/env bash
# Two jobs on two real nodes, each job four times faster on a different node: plain pulling against --map auto.
# Every run has a new root, which knows nothing. Fails if --map is not at least 25% sooner, by the medians.
#
# Usage: [SAPWOOD=path] scripts/studies/live-mapping.sh [TASKS_PER_JOB [RUNS]]
set -euo pipefail

sapwood=${SAPWOOD:-sapwood}
tasks=${1:-40}
runs=${2:-3}
folder=$(mktemp -d)
servers=()
unset SAPWOOD_STATE SAPWOOD_TICKET

stop_servers() {
    if ((${#servers[@]})); then
        kill "${servers[@]}" 2>/dev/null || true
        wait "${servers[@]}" || true
    fi
    servers=()
}
trap 'stop_servers; rm -rf "$folder"' EXIT

# Starts a root or a node, and returns once it has said that it is ready.
serve() {
    local ready
    ready=$(mktemp "$folder/ready.XXXXXX")
    "$sapwood" "$@" --json >"$ready" 2>>"$folder/log" &
    servers+=($!)
    until [[ -s $ready ]]; do
        kill -0 $! 2>/dev/null || { cat "$folder/log" >&2; exit 2; }
        sleep 0.05
    done
}

# Appends to the file LABEL the seconds from the first submission to the end of both jobs.
measure() {
    local label=$1 node
    shift
    XDG_STATE_HOME=$(mktemp -d "$folder/pool.XXXXXX")
    export XDG_STATE_HOME
    serve root --listen 127.0.0.1:0
    for node in a b; do
        serve node --join "$XDG_STATE_HOME/sapwood/root/node.ticket" --name $node --slots 1
    done
    for node in a b; do
        "$sapwood" submit --name "likes-$node" --range "1..$tasks" "$@" --shell -- \
            "if [ \$SAPWOOD_NODE = $node ]; then sleep 0.2; else sleep 0.8; fi # {}" >/dev/null 2>>"$folder/log"
    done
    for node in a b; do "$sapwood" wait "likes-$node" >/dev/null 2>>"$folder/log"; done
    "$sapwood" jobs --json | python3 -c '
import json, sys
jobs = json.load(sys.stdin)
print(round(max(job["submitted_s"] + job["elapsed_s"] for job in jobs) - min(job["submitted_s"] for job in jobs), 2))
' >>"$folder/$label"
    stop_servers
}

median() { sort -n "$folder/$1" | sed -n "$(((runs + 1) / 2))p"; }

for _ in $(seq "$runs"); do
    measure pulled
    measure mapped --map auto
done
for label in pulled mapped; do
    echo "$label: median $(median $label) s of $(paste -sd ' ' "$folder/$label")"
done
awk -v pulled="$(median pulled)" -v mapped="$(median mapped)" -v tasks="$tasks" 'BEGIN {
    printf "--map auto ends %.0f%% sooner; with full knowledge it would take %.1f s\n", 100 * (1 - mapped / pulled), tasks * 0.2
    exit mapped > 0.75 * pulled
}'
