"""The `graphkiln` command."""

import importlib
import sys

from graphkiln.installation import service_folder


def main() -> None:
    try:
        # In front, because the user's project may have an `app` and a `worker` of its own.
        sys.path.insert(0, str(service_folder()))
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}")
    importlib.import_module("app.cli.main").main(prog_name="graphkiln")


if __name__ == "__main__":
    main()
