"""The run's own servers: a PostgreSQL with a synchronous replica, and a Redis that also speaks TLS."""

from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import trustme
from django.db import connection

from bide._local.processes import free_port
from bide._local.services import Redis
from tests.support.replica import Pair, with_ports


class Servers(ExitStack):
    def __init__(self, cluster):
        super().__init__()
        self._cluster, self.url = cluster, cluster.database_url
        self.pair = self.enter_context(Pair(cluster.postgres, fsync="off"))
        self.logs = {"postgres-1.log": self.pair.primary.log, "postgres-2.log": self.pair.replica.log}
        self._follow_the_primary()
        self.redis_over_tls = self._add_tls()

    def _follow_the_primary(self):
        """For this process. `primary` finds it while it is read-only too."""
        self._cluster.database_url = with_ports(self.url, self.pair.ports) + "?target_session_attrs=primary"
        connection.close()
        connection.settings_dict.update(HOST="127.0.0.1,127.0.0.1", PORT=",".join(map(str, self.pair.ports)))
        connection.settings_dict["OPTIONS"]["target_session_attrs"] = "primary"

    def _add_tls(self):
        """Returns the address. The server is a new one, since only a first start chooses among the builds."""
        plain, authority, port = self._cluster.redis, trustme.CA(), free_port()
        given = urlsplit(plain.url)
        plain.kill()
        server = self._cluster.redis = Redis(plain.log.parent, given.port, given.password)
        self.callback(server.stop)
        ca, own = server.log.with_name("ca.pem"), server.log.with_name("redis.pem")
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
        with server.log.with_name("redis.conf").open("a") as config:
            config.write(f"tls-port {port}\ntls-cert-file {own}\ntls-key-file {own}\ntls-auth-clients no\n")
        server.start()
        return f"rediss://:{given.password}@127.0.0.1:{port}/0?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={ca}"

    def crash(self):
        self._cluster.restart_postgres()
        self.pair.catch_up()

    def promote(self):
        self.pair.promote()
        self._cluster.postgres = self.pair.primary

    @contextmanager
    def read_only(self):
        self._set_read_only("on")
        try:
            yield
        finally:
            self._set_read_only("off")

    def _set_read_only(self, value):
        self._cluster.sql(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        self._cluster.sql("SELECT pg_reload_conf()")
