#!/usr/bin/env bash
# Runs tasks in an image that it builds from busybox, under each of podman and apptainer that is installed.
# Needs root. Usage: containers.sh SAPWOOD
# shellcheck disable=SC2016
set -euo pipefail
sapwood=$(realpath "$1")
if [[ -z ${CONTAINERS_CONF:-} || $$ != 1 ]]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    CONTAINERS_CONF=$work/containers.conf timeout 300 unshare --net --pid --kill-child --mount-proc "$0" "$sapwood"
    exit
fi
work=$(dirname "$CONTAINERS_CONF")
cd "$work"
ip link set lo up
# crun refuses a mix of both versions of cgroups. This hides one from this namespace alone.
if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
export XDG_STATE_HOME=$work/state CONTAINERS_STORAGE_CONF=$work/storage.conf
# A user namespace, as for an ordinary user.
export APPTAINER_USERNS=1 APPTAINER_CACHEDIR=$work/cache APPTAINER_CONFIGDIR=$work/apptainer
cat >containers.conf <<END
[containers]
cgroups = "disabled"
default_ulimits = []
[engine]
runtime = "crun"
events_logger = "none"
lock_type = "file"
tmp_dir = "$work/podman"
END
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/images"\nrunroot = "%s/run"\n' "$work" "$work" >storage.conf

has_package() { python3 -c "import sapwood" 2>/dev/null; }

mkdir -p tree/{bin,etc,tmp,proc,sys,dev,root,var/tmp}
busybox=$(command -v busybox)
cp "$busybox" tree/bin/
programs=("$busybox")
if has_package; then
    library=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
    programs+=("$(python3 -c 'import os, sys; print(os.path.realpath(sys.executable))')" "$library"/lib-dynload/*.so)
    tar -chP --exclude test --exclude site-packages --exclude 'config-*' "$library" "${programs[1]}" | tar -xC tree 2>/dev/null
    ln -s "${programs[1]}" tree/bin/python3
fi
{ ldd "${programs[@]}" 2>/dev/null || true; } | { grep -oP '\s\K/\S+' || true; } | sort -u | xargs -r cp -L --parents -t tree
for name in sh cat sleep touch; do ln -s busybox "tree/bin/$name"; done
touch tree/etc/{passwd,group}
echo inside >tree/etc/where
echo given >given

same() {
    [[ $2 == "$3" ]] || { echo "FAILED: $runtime: $1: got '$2', expected '$3'"; exit 1; }
    echo "ok: $runtime: $1"
}

eventually() {
    for _ in $(seq 600); do
        "$@" && return
        sleep 0.1
    done
    echo "FAILED: $runtime: never: $*"
    exit 1
}

is_sleeping() { pgrep -fx '(/bin/)?sleep 4321' >/dev/null; }
is_gone() { ! is_sleeping; }

check() {
    local run=("$sapwood" run --slots 1 --image "$image")
    same "the image, an input, a variable and TMPDIR" \
        "$("${run[@]}" --input given --env 'WORDS=a "b", $c' --output made --out "$runtime-out" -- \
            sh -c 'touch "$TMPDIR/x" && echo $(cat /etc/where given) "$WORDS" "$SAPWOOD_TASK"; echo out >made')" \
        'inside given a "b", $c 1'
    same "an output" "$(cat "$runtime-out/made")" out
    same "a persistent process" \
        "$("${run[@]}" --range 1..2 --keep-order --persistent -- sh -c 'while read n; do echo $n$(cat /etc/where); done' | xargs)" \
        "1inside 2inside"
    same "a failure's code" "$("${run[@]}" -- sh -c 'exit 7' 2>&1 | grep -om1 'code 7' || true)" "code 7"
    printf '[[task]]\nname = "a"\nimage = "%s"\ncommand = ["cat", "/etc/where"]\n' "$image" >flow.toml
    same "a workflow's step" "$("$sapwood" run flow.toml)" inside
    if has_package; then
        same "a Python call" "$(SAPWOOD_BINARY=$sapwood python3 -c 'import sapwood, sys
with sapwood.Executor(1) as pool:
    print(pool.options(image=sys.argv[1]).submit(lambda: open("/etc/where").read()).result())' "$image")" inside
    else
        echo "skipped: the Python package is not installed"
    fi

    "$sapwood" root --state "$runtime-root" --listen 127.0.0.1:0 --slots 1 >/dev/null 2>&1 &
    local root=$!
    export SAPWOOD_STATE=$work/$runtime-root
    eventually "$sapwood" jobs >/dev/null 2>&1
    "$sapwood" submit --image "$image" -- sleep 4321 >/dev/null
    eventually is_sleeping
    "$sapwood" cancel 1 >/dev/null
    eventually is_gone
    kill "$root"
    wait "$root" || true
    unset SAPWOOD_STATE
    echo "ok: $runtime: cancel ends the container"
}

runtime=podman image=localhost/tiny
if command -v podman >/dev/null; then
    tar -C tree -c . | podman import --quiet --change ENV=PATH=/bin - "$image" >/dev/null
    check
    same "no container is left" "$(podman ps --all --quiet)" ""
else
    echo "skipped: podman is not installed"
fi
runtime=apptainer image=tiny.sif
if command -v apptainer >/dev/null; then
    apptainer --quiet build "$image" tree
    check
else
    echo "skipped: apptainer is not installed"
fi
