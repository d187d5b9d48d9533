#!/usr/bin/env bash
# Builds a binary that needs only glibc 2.28, for this processor or the other, and checks that it needs no more.
#
# Usage: scripts/release/portable.sh [--wheel] [x86_64|aarch64]     (default: this machine's)
# The binary goes to target/dist. --wheel makes the Python wheel there instead, and needs maturin.
# PROFILE=dev makes a debug build. Needs micromamba the first time, to put conda-forge's compilers in $TOOLCHAIN,
# a folder that serves only this script.
# The other processor takes conda-forge's Rust too; RUST=1.94 tries another version than the project's.
set -euo pipefail
cd "$(dirname "$0")/../.."

glibc=2.28
wheel=false
[[ ${1:-} != --wheel ]] || { wheel=true; shift; }
machine=${1:-$(uname -m)}
case $machine in
x86_64) platform=linux-64 ;;
aarch64) platform=linux-aarch64 ;;
*) echo "give x86_64 or aarch64, not $machine" >&2 && exit 2 ;;
esac
target=$machine-unknown-linux-gnu
toolchain=$(realpath -m "${TOOLCHAIN:-target/toolchain-$machine}")
compiler=$toolchain/bin/$machine-conda-linux-gnu-gcc
profile=${PROFILE:-release}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target/portable}

packages=("gcc_impl_$platform" "sysroot_$platform=$glibc")
options=(--profile "$profile" --locked)
built=$CARGO_TARGET_DIR
if [[ $machine != "$(uname -m)" ]]; then
    # A standard library serves only the compiler that it was built with.
    rust=${RUST:-$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)}
    packages+=("rust=$rust" "rust-std-$target=$rust")
    options+=(--target "$target" ${RUST:+--ignore-rust-version})
    built+=/$target
    export RUSTC=$toolchain/bin/rustc
fi
[[ -x $compiler ]] || micromamba create --yes --prefix "$toolchain" --channel conda-forge "${packages[@]}"
export "CC_${target//-/_}=$compiler" "AR_${target//-/_}=${compiler%gcc}ar"
# conda's gcc would write its own folder into the binary, as the first place to look for libraries.
sed -i 's/%{!static:-rpath [^}]*}//' "$("$compiler" -print-file-name=specs)"
link=(-C "linker=$compiler")

mkdir -p target/dist
if $wheel; then
    # maturin refuses a binary that needs more than the tag allows.
    exec maturin build "${options[@]}" --compatibility "manylinux_${glibc/./_}" --out target/dist -- "${link[@]}"
fi
cargo rustc "${options[@]}" --bin sapwood -- "${link[@]}"
binary=$built/${profile/#dev/debug}/sapwood

newest=$(readelf --version-info "$binary" | grep -oP 'GLIBC_\K[\d.]+' | sort -V | tail -n 1)
[[ $(printf '%s\n' "$newest" $glibc | sort -V | tail -n 1) == "$glibc" ]] || { echo "$binary needs glibc $newest" >&2; exit 1; }
if readelf --dynamic "$binary" | grep -E 'RPATH|RUNPATH' >&2; then
    echo "$binary looks for libraries in a folder of this machine" >&2
    exit 1
fi
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
install -v "$binary" "target/dist/sapwood-$version-$machine-linux-glibc$glibc"
