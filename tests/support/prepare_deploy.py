from bide._local.programs import Program

PGBOUNCER = Program("PgBouncer", "pgbouncer", ("/usr/sbin",), conda="", apt="pgbouncer", brew="pgbouncer")
# The plugin behind `docker compose`. It runs by itself too, and `config` needs no engine.
COMPOSE = Program(
    "Docker Compose",
    "docker-compose",
    ("/usr/libexec/docker/cli-plugins", "/usr/lib/docker/cli-plugins"),
    conda="docker-compose",
    apt="docker-compose-v2",
    brew="docker-compose",
)
# pyright runs on it, and would otherwise download one.
NODE = Program("Node.js", "node", (), conda="nodejs", apt="nodejs", brew="node")
