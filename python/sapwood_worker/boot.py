"""Starts a worker in its folder, with replies going to descriptor 3 and requests coming from 4.

Any Python 3 must get as far as the check of its version.
"""

import marshal
import os
import sys


def main() -> None:
    home, wanted = os.path.abspath(".sapwood"), sys.argv[1]
    found = ".".join(str(number) for number in sys.version_info[:2])
    if found != wanted:
        sys.exit(
            f"the calls come from Python {wanted}, but {sys.executable} is Python {found}; install python{wanted} on this node, "
            "or name it with python= or with SAPWOOD_PYTHON there"
        )
    with open(os.path.join(home, "program"), "rb") as program:
        settings, files = marshal.load(program)
    library = sys.path[0] = os.path.join(home, "library")
    is_restart = os.path.exists(library)
    for name, content, modified in [] if is_restart else files:
        path = os.path.join(library, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)
        if modified:
            os.utime(path, (modified, modified))
    del files
    if settings["requirements"] and not is_restart:
        from sapwood_worker.environment import python_with

        python = python_with(settings["requirements"], settings["session"])
        os.environ["PATH"] = os.path.dirname(python) + os.pathsep + os.environ.get("PATH", os.defpath)
        os.execv(python, [python, "-u", *sys.argv])
    sys.path += settings["paths"]
    from sapwood_worker.serve import Worker

    Worker(home, settings["initializer"]).serve()


if __name__ == "__main__":
    main()
