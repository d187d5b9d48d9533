#!/usr/bin/env python3
"""Prints the licences of the crates that are built into the binary for a target, each text once."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path


def cargo(*args: str) -> str:
    return subprocess.run(["cargo", *args], check=True, stdout=subprocess.PIPE, text=True).stdout


def main(target: str) -> None:
    tree = cargo("tree", "--target", target, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))
    users: dict[str, list[str]] = defaultdict(list)
    print("\nThe static binary also holds the GNU C Library (LGPL-2.1-or-later), the Rust standard")
    print("library (MIT OR Apache-2.0), SQLite (public domain) and these crates.\n")
    for package in metadata["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in linked or package["source"] is None:
            continue
        print(f"{name}: {package['license']}")
        for path in sorted(Path(package["manifest_path"]).parent.iterdir()):
            if path.is_file() and path.name.upper().startswith(("LICEN", "COPYING", "NOTICE")):
                users[path.read_text(encoding="utf-8", errors="replace").strip()].append(name)
    for text, names in users.items():
        print(f"\n{'=' * 79}\n{', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: packaging/notices.py TARGET")
    main(sys.argv[1])
