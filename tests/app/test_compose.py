"""The Compose file, as Compose itself reads it. No container is started."""

import json
import os
import shutil
import subprocess

import pytest

from app.cli.main import main
from tests.helpers.servers import need_program
from tests.helpers.service import ROOT
from worker.config import ENV_PREFIX, Config


@pytest.fixture
def compose(tmp_path):
    def compose(env_file):
        shutil.copy(ROOT / "docker-compose.yml", tmp_path)
        (tmp_path / ".env").write_text(env_file)
        command = [need_program("docker-compose"), "config", "--format=json"]
        environment = {"PATH": os.environ["PATH"]}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return compose


@pytest.mark.parametrize(("given", "missing"), [("REDIS", "POSTGRES"), ("POSTGRES", "REDIS")])
def test_there_is_no_default_secret(compose, given, missing):
    result = compose(f"{given}_PASSWORD=x")
    assert result.returncode and f"{missing}_PASSWORD" in result.stderr


def test_only_the_api_is_published_and_commands_and_variables_are_ours(compose):
    result = compose("REDIS_PASSWORD=r\nPOSTGRES_PASSWORD=p\nGRAPHKILN_RETENTION_DAYS=7")
    services = json.loads(result.stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert all(s["healthcheck"]["test"] and s["restart"] for s in services.values())
    for service in (services["api"], services["worker"]):
        command, *arguments = service["command"]
        main.commands[command].make_context(command, arguments)
        ours = {k: v for k, v in service["environment"].items() if k.startswith(ENV_PREFIX)}
        config = Config(**{name.removeprefix(ENV_PREFIX).lower(): ours[name] for name in ours})
        assert (config.retention_days, config.storage_url) == (7, "/files")
        assert config.database_url == "postgresql://graphkiln:p@postgres/graphkiln"
