# shellcheck shell=bash disable=SC2154
# The part of launch.sh about shared folders. Two FUSE mounts of one folder stand for two login machines whose
# locks do not reach each other.

if [[ ! -c /dev/fuse ]] || ! command -v bindfs >/dev/null; then
    echo "skipped: shared folders need FUSE and bindfs"
    return
fi
mkdir shared login1 login2
for machine in login1 login2; do
    bindfs -o attr_timeout=0,entry_timeout=0 shared $machine
done

# Becomes sapwood on one of the machines.
exec_on() {
    # shellcheck disable=SC2016
    SAPWOOD_STATE=$work/$1/root exec unshare --uts sh -c 'hostname "$0" && exec "$@"' "$1" "$sapwood" "${@:2}"
}
root_on() {
    exec_on "$1" root --listen 127.0.0.1:7448 --slots 1 >>root.log 2>&1 &
    root=$!
    eventually "$sapwood" tree --state "$1/root" &>/dev/null
}

root_on login1
expect 0 submit --state login2/root --wait -- echo kept
[[ ! -e shared/root/journal.sqlite-shm ]] || fail "the journal's index is in a shared file"
exec_on login2 root --listen 127.0.0.1:0 >out 2>&1 &
second=$!
eventually grep -q "process $root on login1" out
wait $second && fail "a second root was not refused"
passed "a second root on another machine is refused, and the first is named"

stop_root KILL
root_on login1
stop_root TERM
root_on login2
expect 0 log --state login2/root 1 1
said kept
stop_root TERM
umount login1 login2
passed "a root starts again after a crash, and on another machine after a stop"
