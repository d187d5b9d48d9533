#!/usr/bin/env bash
# Tests `sapwood launch` against a real sshd and a real Slurm, and state folders on a cluster's kinds of filesystem.
#
#   tests/system/launch.sh [BINARY [ssh|slurm|folders]]
#
# Needs root, and Debian's openssh-server, slurm-wlm, nftables, iproute2, bindfs and jq. Every server runs in
# network, mount and process namespaces of the script's own, with its own keys and config, and ends with the script.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
    for tool in sshd ssh openssl slurmctld slurmd sbatch nft ip jq unshare script; do
        command -v "$tool" >/dev/null || { echo "$tool is not installed" >&2; exit 2; }
    done
    binary=$(realpath "${1:-$(dirname "$0")/../../target/debug/sapwood}")
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    timeout --signal=KILL 600 unshare --net --mount --pid --fork --kill-child --mount-proc \
        "$0" --inside "$binary" "$work" "${2:-ssh slurm folders}"
    exit
fi

sapwood=$2 work=$3 parts=$4
here=$(dirname "$(realpath "$0")")
cd "$work"
mount -t tmpfs tmpfs /run
ip link set lo up
mkdir home tmp
export HOME=$work/home TMPDIR=$work/tmp SAPWOOD_STATE=$work/root
unset XDG_STATE_HOME XDG_CACHE_HOME SAPWOOD_TICKET SSH_AUTH_SOCK

fail() {
    echo "FAILED: $*" >&2
    tail -n 15 ./*.log out >&2 || true
    exit 1
}

passed() { echo "ok ${SECONDS}s  $*"; }

# Waits up to 40 s for a command to succeed.
eventually() {
    local deadline=$((SECONDS + 40))
    until "$@"; do
        ((SECONDS < deadline)) || fail "never true: $*"
        sleep 0.1
    done
}

# Runs sapwood with its output in `out`, and checks the exit code.
expect() {
    local wanted=$1 code=0
    shift
    timeout 60 "$sapwood" "$@" >out 2>&1 || code=$?
    ((code == wanted)) || fail "sapwood $* gave $code, not $wanted"
}

said() { grep -qE -- "$1" "${2:-out}" || fail "no line like: $1"; }
tree_has() { "$sapwood" tree --json | jq -e "any(.nodes[]; $1)" >/dev/null; }
none_runs() { ! pgrep -f -- "$1" >/dev/null; }
start_root() {
    "$sapwood" root --listen 7447 >>root.log 2>&1 &
    root=$!
    eventually "$sapwood" tree &>/dev/null
}
# Takes the signal's name.
stop_root() {
    kill "-$1" "$root"
    wait "$root" 2>/dev/null || true
}

for part in $parts; do
    # shellcheck source=/dev/null
    source "$here/launch-$part.sh"
done
echo "all passed"
