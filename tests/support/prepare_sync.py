"""A PostgreSQL with pgvector, and a real embedding model. Both are kept outside the repository."""

import subprocess
from pathlib import Path

from bide._local.programs import POSTGRES, Program, SetUpError, home

MODEL = "Xenova/all-MiniLM-L6-v2"

GIT = Program("Git", "git", (), conda="", apt="git", brew="git")


class Pgvector(Program):
    """Its candidates are the servers that have the extension."""

    def candidates(self):
        return [server for server in super().candidates() if _has_pgvector(server)]

    def _installers(self):
        """conda-forge's package brings no server with it."""
        return [
            [[*command, "postgresql"] if "conda-forge" in command else command for command in commands]
            for commands in super()._installers()
        ]


def _has_pgvector(server):
    shares = [server.parents[1] / "share", Path("/usr/share/postgresql") / server.parents[1].name]
    if (config := server.with_name("pg_config")).exists():
        shares.append(
            Path(subprocess.run([config, "--sharedir"], capture_output=True, text=True).stdout.strip())
        )
    return any((share / "extension/vector.control").exists() for share in shares)


def pgvector_programs():
    """The folder of that server's programs. Debian names the package after the server's version."""
    version = POSTGRES.find().parents[1].name
    package = Pgvector(
        "pgvector", "postgres", POSTGRES.folders, "pgvector", f"postgresql-{version}-pgvector", "pgvector"
    )
    try:
        return package.find().parent
    except SetUpError as error:
        raise SetUpError(f"{error} Where there is no such package, install micromamba or conda.") from None


def load_model():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if MODEL not in [known["model"] for known in TextEmbedding.list_supported_models()]:
        TextEmbedding.add_custom_model(
            MODEL, PoolingType.MEAN, True, ModelSource(hf=MODEL), dim=384, model_file="onnx/model.onnx"
        )
    cache = home() / "models"
    cached = any(cache.glob("*MiniLM*/snapshots/*/onnx/model.onnx"))
    return TextEmbedding(MODEL, cache_dir=str(cache), threads=1, local_files_only=cached)
