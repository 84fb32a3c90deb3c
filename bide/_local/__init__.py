"""A private PostgreSQL and Redis, for `bide up` and for tests. Nothing here is public."""
