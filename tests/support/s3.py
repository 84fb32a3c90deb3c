"""A real S3-compatible server: SeaweedFS, on loopback."""

import json
import signal
from contextlib import contextmanager
from secrets import token_hex

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from bide._local.processes import Process, free_port
from bide._local.programs import Program

SEAWEEDFS = Program("SeaweedFS", "weed", (), conda="seaweedfs", apt="seaweedfs", brew="seaweedfs")
BUCKET = "bide-files"


@contextmanager
def s3_server(folder):
    """Gives the environment that reaches its bucket, and a client."""
    key, secret = token_hex(8), token_hex(16)
    identity = {"name": "bide", "credentials": [{"accessKey": key, "secretKey": secret}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
    ports = {
        f"{part}.port{grpc}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for grpc in ("", ".grpc")
    }
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.minFreeSpace": 0,
        "s3": "true",
        "s3.config": folder / "s3.json",
    }
    argv = [SEAWEEDFS.find(), "server", *(f"-{name}={value}" for name, value in options.items())]
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    client = boto3.Session(key, secret, region_name="us-east-1").client(
        "s3", endpoint_url=environment["AWS_ENDPOINT_URL"], config=Config(retries={"max_attempts": 0})
    )

    def has_a_bucket():
        try:
            return bool(client.create_bucket(Bucket=BUCKET))
        except (BotoCoreError, ClientError):
            return False

    server = Process("seaweedfs", folder, argv, stop_signal=signal.SIGKILL, cwd=folder)
    try:
        server.start()
        server.wait_until(has_a_bucket)
        yield environment, client
    finally:
        server.stop()
