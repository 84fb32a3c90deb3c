"""Installs the programs that the tests need, once, before they start in parallel."""

from bide._local.programs import POSTGRES, REDIS
from tests.support.browser import chromium_path

if __name__ == "__main__":
    POSTGRES.find()
    REDIS.find()
    chromium_path()
