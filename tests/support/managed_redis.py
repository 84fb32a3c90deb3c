"""Real Redis servers set up as providers do it: TLS from a private CA, an ACL user, and Sentinel."""

import json
from contextlib import contextmanager, suppress
from urllib.parse import quote, urlencode

import redis
import trustme

from bide._local.processes import Process, free_port
from bide._local.programs import REDIS, Unusable
from tests.support.ledger import eventually

PREFIX = "shop:"
MASTER = "main"
USER, PASSWORD = "bide", "p@ss/word;1"
_ADMIN = "the-admins-password"
# What docs/how-to/deploy.md says to grant.
GRANTS = f"~{PREFIX}* &* +@all -@admin -@dangerous"


class Certificates:
    def __init__(self, folder):
        authority = trustme.CA()
        self.ca, self.server, self.client = (folder / f"{name}.pem" for name in ("ca", "server", "client"))
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.server)
        authority.issue_cert("bide.example").private_key_and_cert_chain_pem.write_to_path(self.client)
        self.options = {"ssl_ca_certs": str(self.ca), "ssl_certfile": str(self.client)}


class Server(Process):
    """It speaks only TLS, and asks for a client certificate."""

    def __init__(self, folder, certificates, lines, *flags):
        self.port, self._certificates = free_port(), certificates
        config = folder / f"redis-{self.port}.conf"
        config.write_text(
            f'bind 127.0.0.1\nport 0\ntls-port {self.port}\ntls-replication yes\ndir "{folder}"\n'
            f'tls-cert-file "{certificates.server}"\ntls-key-file "{certificates.server}"\n'
            f'tls-ca-cert-file "{certificates.ca}"\nrequirepass {_ADMIN}\n' + "\n".join(lines)
        )
        self._arguments = [config, *flags]
        super().__init__(config.stem, folder, [])

    def start(self):
        """A copy that was built without TLS is passed over, and if need be another is installed."""

        def start_with(binary):
            self.argv = [binary, *self._arguments]
            try:
                Process.start(self, self._answers)
            except Unusable:
                self.kill()
                raise

        REDIS.first_to(start_with)

    def admin(self, db=0):
        options = self._certificates.options
        return redis.Redis("127.0.0.1", self.port, db, password=_ADMIN, ssl=True, retry=None, **options)

    def _answers(self):
        with suppress(redis.RedisError), self.admin() as client:
            return client.ping()


class ManagedRedis:
    def __init__(self, folder):
        self.folder, self.certificates, self.servers = folder, Certificates(folder), []
        self._login = f"{USER}:{quote(PASSWORD, safe='')}"

    def _started(self, lines, *flags):
        self.servers.append(server := Server(self.folder, self.certificates, lines, *flags))
        server.start()
        return server

    def node(self, replica_of=None):
        lines = ['save ""', f"masterauth {_ADMIN}", "repl-diskless-sync-delay 0"]
        lines += ["repl-diskless-load swapdb", f"user {USER} on >{PASSWORD} {GRANTS}"]
        return self._started(lines + ([f"replicaof 127.0.0.1 {replica_of.port}"] if replica_of else []))

    def sentinel(self, master):
        settings = {"monitor": f"127.0.0.1 {master.port} 1", "auth-pass": _ADMIN}
        settings |= {"down-after-milliseconds": 1500, "failover-timeout": 3000}
        return self._started(
            [f"sentinel {name} {MASTER} {to}" for name, to in settings.items()], "--sentinel"
        )

    def watched_pair(self):
        """A master, its replica, and a Sentinel that is ready to promote the replica."""
        master = self.node()
        replica = self.node(replica_of=master)
        eventually(lambda: replica.admin().info("replication")["master_link_status"] == "up")
        sentinel = self.sentinel(master)
        eventually(
            lambda: (
                [seen.get("master-link-status") for seen in sentinel.admin().sentinel_slaves(MASTER)]
                == ["ok"]
            )
        )
        return master, replica, sentinel

    def url(self, port, scheme="rediss", **query):
        return f"{scheme}://{self._login}@127.0.0.1:{port}/2" + (f"?{urlencode(query)}" if query else "")

    def sentinel_options(self):
        to_sentinels = {"password": _ADMIN, "ssl": True, **self.certificates.options}
        return {"master_name": MASTER, "sentinel_kwargs": to_sentinels}

    def environment(self, *ports, scheme="rediss", **options):
        """The variables of Bide's own service."""
        query = {"ssl_cert_reqs": "CERT_REQUIRED", **self.certificates.options}
        return {
            "REDIS_URL": ";".join(self.url(port, scheme, **query) for port in ports),
            "BIDE_REDIS_OPTIONS": json.dumps({"global_keyprefix": PREFIX, **options}),
        }


@contextmanager
def managed_redis(folder):
    made = ManagedRedis(folder)
    try:
        yield made
    finally:
        for server in made.servers:
            server.kill()
