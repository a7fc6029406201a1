"""A program that installs packages of conda-forge. Its arguments are a directory, then specs."""

import asyncio
import sys

import rattler

_DEADLINE = 600


async def install(prefix: str, *specs: str) -> None:
    async with asyncio.timeout(_DEADLINE):
        records = await rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False, execute_link_scripts=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:  # rattler's errors have no common base
        sys.exit(str(error) or type(error).__name__)
