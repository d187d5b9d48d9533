#!/usr/bin/env bash
# Checks what scripts/release/package.sh has built, the crates and `cargo install --git`, outside the checkout.
#
# Usage: tests/system/package.sh [deb] [crates] [install]     (default: all three)
# `install` makes a debug build of the last commit. `deb` needs man.
set -euo pipefail

project=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
root=
trap '[[ -z $root ]] || kill "$root"; wait; rm -rf "$scratch"' EXIT
unset SAPWOOD_STATE SAPWOOD_TICKET

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Packs files with `run`, then through a root and a node that finds it by a host name.
main_job() {
    local sapwood=$1 node
    cd "$(mktemp -d -p "$scratch")"
    export XDG_STATE_HOME=$PWD/state
    for number in {1..20}; do seq "${number}000" >"$number.txt"; done
    "$sapwood" run --each-file '*.txt' --output '{}.gz' --out alone -- gzip -k {}

    "$sapwood" root --listen localhost:0 --advertise localhost 2>root.log &
    root=$!
    timeout 60 sh -c 'until grep -q "sapwood node --join" root.log; do sleep 0.1; done'
    "$sapwood" node --join state/sapwood/root/node.ticket --slots 2 --orphan-exit 10s 2>node.log &
    node=$!
    timeout 120 "$sapwood" submit --wait --each-file '*.txt' --output '{}.gz' --out pooled -- gzip -k {}
    kill "$node" "$root"
    root=
    wait
    for file in *.txt; do
        gzip -dc "alone/$file.gz" | cmp - "$file"
        gzip -dc "pooled/$file.gz" | cmp - "$file"
    done
}

check_deb() {
    local dist=$project/target/dist files=$scratch/deb
    cd "$dist"
    sha256sum --quiet --check SHA256SUMS
    dpkg-deb --raw-extract "$(grep -o 'sapwood_.*' SHA256SUMS)" "$files"
    cmp "$(grep -o 'sapwood-.*' SHA256SUMS)" "$files/usr/bin/sapwood"
    cd "$files"
    md5sum --quiet --check DEBIAN/md5sums
    for file in lib/systemd/system/sapwood-{root,node}.service usr/share/doc/sapwood/{copyright,docs/first-job.md}; do
        [[ -s $file ]] || fail "the package has no $file"
    done
    bash -n usr/share/bash-completion/completions/sapwood
    for page in usr/share/man/man1/*; do
        MANWIDTH=120 man --warnings --local-file "$page" 2>"$scratch/warnings" | grep -A1 EXAMPLES >/dev/null
        [[ ! -s $scratch/warnings ]] || fail "$page: $(cat "$scratch/warnings")"
    done
    main_job "$files/usr/bin/sapwood"
}

check_crates() {
    cd "$project"
    cargo package --quiet --workspace --no-verify --allow-dirty --target-dir "$scratch/crates"
    for crate in "$scratch"/crates/package/*.crate; do
        tar -tzf "$crate" | grep '/LICENSE$' >/dev/null || fail "$crate has no licence"
    done
}

check_install() {
    local build=$project/target/install-check
    mkdir -p "$build"
    [[ -d $build/debug || ! -d $project/target/debug ]] || cp -a "$project/target/debug" "$build"
    # Only dependencies are reused: cargo would take our own crates for fresh, whatever commit they are from.
    rm -rf "$build"/debug/.fingerprint/sapwood-*
    cd "$scratch"
    cargo install --quiet --git "file://$project" --debug --root installed --target-dir "$build" sapwood
    main_job "$scratch/installed/bin/sapwood"
}

(($#)) || set -- deb crates install
for check in "$@"; do
    case $check in
    deb) check_deb ;;
    crates) check_crates ;;
    install) check_install ;;
    *) fail "there is no check called $check" ;;
    esac
    echo "ok: $check"
done
