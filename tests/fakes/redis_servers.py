"""Real Redis servers that a test may configure, kill or join into a Cluster."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager

from redis import Redis
from redis.asyncio import Redis as AsyncRedis

from tests.support.waiting import wait_until

CLUSTER_SLOT_COUNT = 16384


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class RedisServer:
    """A redis-server process. `options` are Redis configuration directives, with underscores in place of hyphens."""

    def __init__(self, directory, *, port=None, **options):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.port = find_free_ports(1)[0] if port is None else port
        self.url = f"redis://127.0.0.1:{self.port}"
        self.options = {"port": self.port, "bind": "127.0.0.1", "dir": directory, "save": ""} | options
        self.process = None

    def start(self):
        command = ["redis-server"]
        for name, value in self.options.items():
            command += (f"--{name.replace('_', '-')}", str(value))
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert any("ready to accept connections" in line.lower() for line in self.process.stdout)

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.kill()


@contextmanager
def start_tls_server(directory):
    """Yield the server's URL and the path of its self-signed certificate."""
    certificate = directory / "redis.crt"
    key = directory / "redis.key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    [port] = find_free_ports(1)
    # Port 0 disables the plaintext listener.
    with RedisServer(
        directory, port=0, tls_port=port, tls_cert_file=certificate, tls_key_file=key, tls_auth_clients="no"
    ):
        yield f"rediss://127.0.0.1:{port}", certificate


@contextmanager
def start_cluster(directory):
    """Yield three primaries. They take about two seconds to form a cluster: see `wait_for_cluster`."""
    ports = find_free_ports(6)
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(
                RedisServer(directory / str(port), port=port, cluster_enabled="yes", cluster_port=bus_port)
            )
            for port, bus_port in zip(ports[:3], ports[3:], strict=True)
        ]
        for index, node in enumerate(nodes):
            with Redis.from_url(node.url) as client:
                client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                first_slot = index * CLUSTER_SLOT_COUNT // 3
                last_slot = (index + 1) * CLUSTER_SLOT_COUNT // 3 - 1
                client.execute_command("CLUSTER", "ADDSLOTSRANGE", first_slot, last_slot)
        for node in nodes:
            with Redis.from_url(node.url) as client:
                for peer in nodes:
                    client.execute_command("CLUSTER", "MEET", "127.0.0.1", peer.port, peer.options["cluster_port"])
        yield nodes


async def wait_for_cluster(nodes):
    for node in nodes:
        async with AsyncRedis.from_url(node.url) as client:

            async def is_formed():
                return b"cluster_state:ok" in await client.execute_command("CLUSTER", "INFO")

            await wait_until(is_formed)
