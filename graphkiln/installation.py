"""Finds the service's packages, `app` and `worker`.

Many projects have packages of those names. So a wheel keeps ours in `graphkiln/_service`, off the
import path, and they are imported only in processes of our own, which put that folder first.
"""

import json
import os
import shlex
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def service_folder() -> Path:
    """Raises ModuleNotFoundError if the client was installed alone."""
    if (_PACKAGE / "_service" / "app" / "__init__.py").is_file():
        return _PACKAGE / "_service"
    is_checkout = (_PACKAGE.parent / "compiler_core" / "__init__.py").is_file()
    if is_checkout:
        return _PACKAGE.parent
    raise ModuleNotFoundError(
        "Only Graphkiln's client is installed. Use a server, with `graphkiln.Client(url)`, or "
        "install the compiler: `pip uninstall -y graphkiln-client && pip install "
        f"{shlex.quote(_repository())}`."
    )


def service_environment() -> dict[str, str]:
    """For a Python process that is to import `app` and `worker`."""
    folders = [str(service_folder()), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


def _repository() -> str:
    """Where pip got the client from, if that was Git."""
    for distribution in metadata.distributions(name="graphkiln-client"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "vcs_info" in origin:
            revision = origin["vcs_info"].get("requested_revision")
            return f"git+{origin['url']}" + (f"@{revision}" if revision else "")
    return "git+URL"
