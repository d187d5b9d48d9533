#!/usr/bin/env bash
# Builds a static Linux binary and a Debian package for this machine's architecture.
#
# Usage: scripts/release/package.sh [FOLDER]     (default: target/dist)
# PROFILE=dev packs a debug build, which is enough to test the package.
# Needs cargo, a C compiler with static glibc (libc6-dev), python3 and dpkg-deb.
set -euo pipefail
umask 022

out=$(realpath -m "${1:-$(dirname "$0")/../../target/dist}")
cd "$(dirname "$0")/../.."
host=$(rustc -vV | sed -n 's/^host: //p')
[[ $host == *-linux-* ]] || { echo "this script builds for Linux only, not for $host" >&2; exit 2; }

# Only the last crate needs the flag, so the others are shared with an ordinary build.
profile=${PROFILE:-release}
cargo rustc --profile "$profile" --bin sapwood -- -C target-feature=+crt-static
binary=${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}/sapwood
if readelf --program-headers "$binary" | grep INTERP >&2; then
    echo "$binary is not static" >&2
    exit 1
fi

version=$("$binary" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"
share=$stage/usr/share
doc=$share/doc/sapwood

install -D "$binary" "$stage/usr/bin/sapwood"
install -D -m 644 -t "$stage/lib/systemd/system" packaging/*.service
"$binary" man "$share/man/man1" >/dev/null
gzip -9n "$share"/man/man1/*
"$binary" completions bash | install -D -m 644 /dev/stdin "$share/bash-completion/completions/sapwood"
"$binary" completions zsh | install -D -m 644 /dev/stdin "$share/zsh/vendor-completions/_sapwood"
"$binary" completions fish | install -D -m 644 /dev/stdin "$share/fish/vendor_completions.d/sapwood.fish"
mkdir -p "$doc"
cp -r docs topologies "$doc"
[[ ! -e README.md ]] || cp README.md "$doc"
{ cat LICENSE; packaging/notices.py "$host"; } >"$doc/copyright"

install -D -t "$stage/DEBIAN" packaging/deb/{postinst,prerm,postrm}
sed -e "s/@VERSION@/${version/-/"~"}/" -e "s/@ARCHITECTURE@/$architecture/" \
    -e "s/@SIZE@/$(du -sk --apparent-size "$stage" | cut -f1)/" packaging/deb/control >"$stage/DEBIAN/control"
(cd "$stage" && find lib usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

[[ $profile == dev ]] && compression=none || compression=xz
plain=sapwood-$version-${host%%-*}-linux
deb=sapwood_${version}_$architecture.deb
install -D "$binary" "$out/$plain"
cp "$doc/copyright" "$out/NOTICES"
dpkg-deb --root-owner-group -Z"$compression" --build "$stage" "$out/$deb" >/dev/null
cd "$out"
sha256sum "$plain" "$deb" >SHA256SUMS
du -h "$out/$plain" "$out/$deb"
