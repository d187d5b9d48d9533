#!/usr/bin/env bash
# The part of package.sh that installs and purges the .deb, in an overlay of this system that ends with the script.
#
# Usage: unshare --mount --pid --net --fork tests/system/package-install.sh DEB EMPTY_FOLDER
set -euo pipefail

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

(($$ == 1)) || fail "this needs namespaces of its own"
mount -t tmpfs tmpfs "$2"
mkdir "$2"/{upper,work,root}
system=$2/root
mount -t overlay overlay -o "lowerdir=/,upperdir=$2/upper,workdir=$2/work" "$system"
mount -t proc proc "$system/proc"
mount --rbind /dev "$system/dev"
# Without the real /run, nothing in there reaches a systemd that runs here.
mount -t tmpfs tmpfs "$system/run"
cp "$1" "$system/run/sapwood.deb"
inside() { chroot "$system" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run "$@"; }

dpkg-deb --field "$1" Maintainer | grep -qE '^.+ <[^ ]+@[^ ]+>$' || fail "the maintainer has no address"
inside dpkg --no-triggers --install /run/sapwood.deb >/dev/null
[[ -z $(inside dpkg --verify sapwood) ]] || fail "the installed files differ from the package's"
[[ $(inside sapwood run -- echo installed) == installed ]] || fail "the installed binary runs no job"

for unit in sapwood-{root,node}.service; do
    # It exits with 0 even for a setting that it does not know.
    complaints=$(inside systemd-analyze verify "$unit" 2>&1) || fail "$unit: $complaints"
    [[ $complaints != *sapwood* ]] || fail "$unit: $complaints"
    [[ $(inside systemctl is-enabled "$unit") == disabled ]] || fail "$unit is enabled"
    text=$(inside cat "/lib/systemd/system/$unit")
    # No exit code tells bad options from a crash, or a refusal from a root that is not up yet.
    [[ $text != *RestartPreventExitStatus* ]] || fail "$unit stays down after a passing failure"
    grep -q "^ExecPaths=.*/var/lib/private/${unit%.service}" <<<"$text" || fail "no task's script can run under $unit"
done

inside dpkg --no-triggers --purge sapwood >/dev/null
[[ ! -e $system/usr/bin/sapwood ]] || fail "a purge leaves the binary"
