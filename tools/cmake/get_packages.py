"""Installs packages from conda-forge into a folder, with no root and no conda.

Usage: python get_packages.py FOLDER PACKAGE...
Each package's licence is put in FOLDER/licenses. Packages of an earlier call are kept.
"""

import asyncio
import json
import shutil
import sys
from pathlib import Path


async def install(folder: Path, packages: list[str]) -> None:
    import rattler

    asked = folder / "asked-for.txt"
    packages = sorted({*packages, *(asked.read_text().split() if asked.exists() else [])})
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)
    asked.write_text("\n".join(packages))


def copy_licenses(folder: Path) -> None:
    for record in folder.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        texts = Path(package["extracted_package_dir"]) / "info" / "licenses"
        if texts.is_dir():
            shutil.copytree(texts, folder / "licenses" / package["name"], dirs_exist_ok=True)


def main() -> None:
    folder, packages = Path(sys.argv[1]).absolute(), sys.argv[2:]
    try:
        asyncio.run(install(folder, packages))
    except Exception as error:
        sys.exit(f"cannot get {', '.join(packages)} from conda-forge: {error}")
    copy_licenses(folder)


if __name__ == "__main__":
    main()
