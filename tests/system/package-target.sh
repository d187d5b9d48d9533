#!/usr/bin/env bash
# Type-checks the workspace for another platform, without that platform's C compiler or linker.
#
# Usage: tests/system/package-target.sh TARGET     (such as aarch64-apple-darwin)
# Needs Rust's standard library for it: `rustup target add TARGET`, or conda-forge's rust and rust-std-TARGET.
set -euo pipefail

target=${1:?give a target, such as aarch64-apple-darwin}
cd "$(dirname "$0")/../.."
# `cargo check` links nothing, so the C of ring, blake3 and SQLite is left out.
env "CC_$target=true" "AR_$target=$PWD/packaging/empty-archive" cargo check --workspace --target "$target"
