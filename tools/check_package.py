"""Installs an sdist, a wheel built from it and a git URL, each in a clean environment, and uses
each outside the checkout. Run it with `make check-package`. The sdist and wheel stay in dist/.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Relative to the package. Every other file that git tracks there must be installed.
BUILD_ONLY = ["*.pyx", "*.pxd", "_cpu/native/*", "_batch/*.hpp", "_buffer/*.hpp"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command: object, cwd: Path) -> str:
    words = [str(part) for part in command]
    done = subprocess.run(words, cwd=cwd, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}\nfailed: {' '.join(words)}")
    return done.stdout


def new_environment(folder: Path, *requirements: object) -> Path:
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(python, "-m", "pip", "install", *requirements, cwd=folder)
    return python


def check_files(package: Path) -> None:
    tracked = run("git", "ls-files", cwd=ROOT / "src" / "restride").splitlines()
    for name in tracked:
        is_wanted = not any(fnmatch(name, pattern) for pattern in BUILD_ONLY)
        if (package / name).is_file() != is_wanted:
            sys.exit(f"{name} is {'missing from' if is_wanted else 'not wanted in'} {package}")


def check(folder: Path, requirement: str, extras: bool = False) -> None:
    print(f"Installing {requirement}", flush=True)
    python = new_environment(folder, requirement, *(["mypy"] if extras else []))
    package = run(python, "-c", "import restride; print(restride.__path__[0])", cwd=folder)
    check_files(Path(package.strip()))
    script = ROOT / "tools" / "use_installed.py"
    print(run(python, script, *(["--extras"] if extras else []), cwd=folder), end="")


def main() -> None:
    dist = ROOT / "dist"
    shutil.rmtree(dist, ignore_errors=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        print("Building the sdist, and a wheel from it", flush=True)
        python = new_environment(scratch / "build", "build")
        run(python, "-m", "build", "--outdir", dist, ROOT, cwd=scratch)
        (sdist,), (wheel,) = dist.glob("*.tar.gz"), dist.glob("*.whl")
        # NVIDIA has no packages for macOS, and the check of the headers passes GCC's options.
        has_extras = sys.platform == "linux"
        check(scratch / "wheel", f"{wheel}[cu13,numba]" if has_extras else str(wheel), has_extras)
        check(scratch / "sdist", str(sdist))
        check(scratch / "git", f"git+{ROOT.as_uri()}")
    print("All three installations work.")


if __name__ == "__main__":
    main()
