"""Redis, PostgreSQL and an S3 server, each a process on a loopback port of its own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest
import s3fs


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def free_port():
    return free_ports(1)[0]


def need_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Server:
    """A process that can be killed, and started again as it was."""

    def __init__(self, command, log, ready, url=None, **options):
        self.command, self.log, self.ready, self.url = list(map(str, command)), log, ready, url
        self.options, self.process = options, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def launch(self):
        with self.log.open("ab") as output:
            self._log_start = output.tell()
            self.process = psutil.Popen(
                self.command, stdout=output, stderr=subprocess.STDOUT, **self.options
            )
        return self

    def wait_until_ready(self):
        wait_for(lambda: self.ready in self.output() or self.process.poll() is not None)
        assert self.process.poll() is None, self.output()
        return self

    def start(self):
        return self.launch().wait_until_ready()

    def output(self):
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def kill(self):
        """With everything that it started, as a power cut would."""
        if self.process is None or self.process.poll() is not None:
            return
        family = [self.process, *self.process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        self.process.wait()
        wait_for(lambda: not any(map(is_alive, family)))


@contextmanager
def redis_server(folder, certificate=None):
    port = free_port()
    command = [need_program("redis-server"), "--bind", "127.0.0.1", "--save", ""]
    if certificate:
        command += ["--port", 0, "--tls-port", port, "--tls-auth-clients", "no"]
        command += ["--tls-cert-file", certificate.file, "--tls-key-file", certificate.key]
    else:
        command += ["--port", port]
    url = f"{'rediss' if certificate else 'redis'}://127.0.0.1:{port}/0"
    with Server(command, folder / "redis.log", "Ready to accept", url, cwd=folder) as server:
        yield server.start()


class _Postgres(Server):
    def kill(self):
        """Its immediate shutdown: no checkpoint, so the next start is a crash recovery."""
        if self.process is not None and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()


@contextmanager
def postgres_server(folder, certificate=None):
    programs, port = Path(need_program("initdb")).resolve().parent, free_port()
    # It refuses to run as root, and another user cannot enter pytest's folders.
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="graphkiln-postgres-") as data:
        if user:
            shutil.chown(data, user)
        create = [programs / "initdb", "-D", data, "-U", "kiln", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(create, check=True, capture_output=True, user=user, cwd=data)
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        if certificate:
            command.append("--ssl=on")
            for source, name in ((certificate.file, "server.crt"), (certificate.key, "server.key")):
                shutil.chown(shutil.copy(source, Path(data, name)), user or os.getuid())
        ready, url = "ready to accept connections", f"postgresql://kiln@127.0.0.1:{port}"
        with _Postgres(command, folder / "postgres.log", ready, url, user=user, cwd=data) as server:
            yield server.start()


def new_database(postgres):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres.url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres.url}/{name}"


@contextmanager
def s3_server(folder):
    """With `environment` for its clients, and `files`, a client. It has the bucket `kiln`."""
    (data := folder / "s3").mkdir()
    ports = iter(free_ports(8))
    command = [need_program("weed"), "server", f"-dir={data}", "-ip=127.0.0.1", "-s3"]
    command += ["-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    command += ["-master.raftHashicorp", "-master.volumeSizeLimitMB=2000", "-volume.max=30"]
    for part in ("master", "volume", "filer", "s3"):
        command += [f"-{part}.port={(port := next(ports))}", f"-{part}.port.grpc={next(ports)}"]
    key, secret, url = "kiln", uuid.uuid4().hex, f"http://127.0.0.1:{port}"
    credentials = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    options = {"cwd": data, "env": os.environ | credentials}
    with Server(command, folder / "s3.log", "Start Seaweed S3 API", url, **options) as server:
        server.start()
        server.environment = credentials | {"AWS_ENDPOINT_URL": url}
        server.files = s3fs.S3FileSystem(
            key=key, secret=secret, endpoint_url=url, use_listings_cache=False
        )
        server.files.mkdir("kiln")
        yield server
