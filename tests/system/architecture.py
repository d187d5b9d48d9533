#!/usr/bin/env python3
"""Checks that each crate depends only on what its job needs, and that no crate's files use each other in a circle."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# Which of our crates each may link, itself or through another. The binary may link all.
MAY_LINK = {
    "protocol": "",
    "schedulers": "",
    "plan": "protocol",
    "transport": "protocol",
    "report": "protocol",
    "node": "protocol transport",
    "client": "protocol transport plan",
    "root": "protocol transport plan schedulers node client",
    "studies": "protocol plan schedulers report",
    "sim-harness": "protocol transport plan schedulers node client root report",
}
TERMINAL = "ratatui crossterm indicatif"
PAGES = "askama axum"
NETWORK = "tokio quinn"
# Libraries that each must not link, by any path.
MUST_NOT_LINK = {
    "protocol": f"clap rusqlite {NETWORK} {PAGES} {TERMINAL}",
    "schedulers": f"rusqlite {NETWORK} {PAGES} {TERMINAL}",
    "plan": f"rusqlite {NETWORK} {PAGES} {TERMINAL}",
    "transport": f"clap rusqlite {PAGES} {TERMINAL}",
    "report": f"rusqlite {NETWORK} {TERMINAL}",
    "node": f"rusqlite {PAGES} {TERMINAL}",
    "client": f"{PAGES} {TERMINAL}",
    "root": f"{PAGES} {TERMINAL}",
    "studies": f"rusqlite {NETWORK}",
}

NOT_CODE = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \br(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
TESTS = re.compile(r"#\[cfg\(test\)\]\s*(?:pub\S*\s+)?mod\s+\w+\s*\{.*?^\}", re.DOTALL | re.MULTILINE)
USE = re.compile(r"\b(pub(?:\([^)]*\))?\s+)?use\s+([^;]+);")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")
Names = tuple[str, ...]


def cargo(project, *words) -> str:
    return subprocess.run(
        ["cargo", *words], cwd=project, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def check_links(project, package) -> Iterator[str]:
    crate = package.removeprefix("sapwood-")
    if crate not in MAY_LINK:
        yield f"{package} is missing from the table in {Path(__file__).name}"
        return
    tree = cargo(project, "tree", "--package", package, "--edges", "normal", "--prefix", "none")
    linked = {line.split()[0] for line in tree.splitlines()} - {package}
    ours = {name for name in linked if name.startswith("sapwood")}
    unwanted = ours - {f"sapwood-{name}" for name in MAY_LINK[crate].split()}
    for name in sorted(unwanted | linked & set(MUST_NOT_LINK.get(crate, "").split())):
        yield f"{package} links {name}; see `cargo tree -p {package} -e normal -i {name}`"


def leaves(tree) -> Iterator[tuple[str, Names]]:
    """Each name that a `use` brings in, with its whole path."""
    stack, path, alias = [()], (), None
    tokens = iter([*re.findall(r"\w+|[{},*]", tree), ","])
    for token in tokens:
        if token == "as":
            alias = next(tokens)
        elif token == "{":
            stack.append(stack[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                whole = stack[-1] + (() if path == ("self",) else path)
                yield alias or whole[-1], whole
            path, alias = (), None
            if token == "}":
                stack.pop()
        else:
            path += (token,)


class Module:
    def __init__(self, file):
        self.file = file
        code = TESTS.sub("", NOT_CODE.sub(" ", file.read_text()))
        uses = [(bool(public), *leaf) for public, tree in USE.findall(code) for leaf in leaves(tree)]
        body = USE.sub("", code)
        self.imports = {name: path for _, name, path in uses if name != "*"}
        self.globs = [path[:-1] for public, name, path in uses if public and name == "*"]
        self.defines = set(
            re.findall(r"\b(?:fn|struct|enum|trait|type|const|static|macro_rules!)\s+(\w+)", body)
        )
        # To pass a name on is not to use it.
        words = set(re.findall(r"\w+", re.sub(r"\bmod\s+\w+;", "", body)))
        self.paths = [path for public, name, path in uses if not public or name in words]
        self.paths += [tuple(path.split("::")) for path in PATH.findall(body)]


class Crate:
    def __init__(self, source):
        self.modules = {}
        for file in sorted(source.rglob("*.rs")):
            names = file.relative_to(source).with_suffix("").parts
            is_head = names[-1] == "mod" or names in [("lib",), ("main",)]
            if "tests" not in names:
                self.modules[names[:-1] if is_head else names] = Module(file)

    def home(self, at, path, seen=()) -> Names | None:
        """The module that defines what `path` names in module `at`; None if that is in another crate."""
        if not path:
            return at
        first, rest, module = path[0], path[1:], self.modules[at]
        if first in ("crate", "super", "self"):
            return self.home({"crate": (), "super": at[:-1], "self": at}[first], rest, seen)
        if (*at, first) in self.modules:
            return self.home((*at, first), rest, seen)
        if first in module.imports and (at, first) not in seen:
            return self.home(at, module.imports[first] + rest, (*seen, (at, first)))
        if first in module.defines:
            return at
        found = (self.home(at + glob, path, seen) for glob in module.globs if at + glob in self.modules)
        return next((home for home in found if home is not None), None)

    def circles(self) -> Iterator[dict[Path, list[Path]]]:
        """Each set of files that all reach each other, with those of them that each uses."""
        uses = {
            at: {self.home(at, path) for path in module.paths} & self.modules.keys() - {at}
            for at, module in self.modules.items()
        }
        reaches = {at: set(used) for at, used in uses.items()}
        for through, onward in reaches.items():
            for reached in reaches.values():
                if through in reached:
                    reached.update(onward)
        knots = {tuple(sorted(other for other in reaches[at] if at in reaches[other])) for at in uses}
        for knot in sorted(filter(None, knots)):
            yield {
                self.modules[at].file: [self.modules[used].file for used in knot if used in uses[at]]
                for at in knot
            }


def check_circles(project, source) -> Iterator[str]:
    for circle in Crate(source).circles():
        lines = [
            f"  {file.relative_to(source)} uses {', '.join(str(other.relative_to(source)) for other in used)}"
            for file, used in circle.items()
        ]
        yield "\n".join([f"{len(circle)} files of {source.relative_to(project)} use each other:", *lines])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path, nargs="?", default=Path(__file__).resolve().parents[2])
    project, problems = parser.parse_args().project.resolve(), []
    packages = json.loads(cargo(project, "metadata", "--no-deps", "--format-version", "1"))["packages"]
    for package in packages:
        if package["name"] != "sapwood":
            problems += check_links(project, package["name"])
        problems += check_circles(project, Path(package["manifest_path"]).with_name("src"))
    print("\n".join(problems) or f"ok: {len(packages)} crates")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
