"""The scaled-out set-up as processes: two APIs and two workers that share no folder."""

from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from tests.helpers.servers import (
    Server,
    free_ports,
    new_database,
    postgres_server,
    redis_server,
    s3_server,
    wait_for,
)
from tests.helpers.service import Service, graphkiln_process
from worker.config import Config
from worker.db.database import Database
from worker.db.keys import Keys


@dataclass
class Cluster:
    redis: Server
    postgres: Server
    s3: Server
    workers: list[Server]
    apis: list[Service]
    database_url: str
    key: str

    def restore(self):
        """Start whatever is down."""
        ours = [*self.workers, *(api.server for api in self.apis)]
        for servers in ([self.redis, self.postgres, self.s3], ours):
            for server in [each.launch() for each in servers if each.process.poll() is not None]:
                server.wait_until_ready()
        wait_for(lambda: all(api.get("/readyz").is_success for api in self.apis))

    def stored_files(self):
        """SeaweedFS also lists emptied folders for a while, and s3fs the prefix if it is empty."""
        found = self.s3.files.find("kiln/team", detail=True)
        files = (path for path, entry in found.items() if entry["type"] == "file")
        return [path for path in files if not path.endswith(("/", "/ready"))]


@contextmanager
def running_cluster(folder, **config):
    with ExitStack() as stack:
        redis, postgres, s3 = (
            stack.enter_context(server(folder))
            for server in (redis_server, postgres_server, s3_server)
        )
        database_url = new_database(postgres)
        config |= {"broker_url": redis.url, "database_url": database_url}
        config |= {"storage_url": "s3://kiln/team", "env": s3.environment}

        def launch(name, *command):
            return stack.enter_context(
                graphkiln_process(folder / name, *command, **config)
            ).launch()

        # All at once, on an empty database.
        ports = free_ports(2)
        apis = [launch(f"api-{port}", "serve", "--workers=0", f"--port={port}") for port in ports]
        workers = [launch(f"worker-{number}", "worker") for number in range(2)]
        for server in apis + workers:
            server.wait_until_ready()
        database = Database(Config(data_dir=folder / "operator", database_url=database_url))
        _, key = Keys(database).create("team")
        database.engine.dispose()
        services = [
            stack.enter_context(closing(Service(f"http://127.0.0.1:{port}", api, None, key)))
            for port, api in zip(ports, apis, strict=True)
        ]
        cluster = Cluster(redis, postgres, s3, workers, services, database_url, key)
        cluster.restore()
        yield cluster
