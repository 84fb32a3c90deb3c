"""Calling an OpenAI-compatible embeddings API. Its errors may quote a key or a file, so none is kept."""

import base64
import json
import math
import re
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import requests
import urllib3

from recovery.base.http import limited_session, parse_retry_after
from recovery.base.http_adapter import ResponseTooLarge
from sync.conf import conf
from sync.failures import ProviderFailed

TIMEOUT = 30.0
_MAX_ANSWER_BYTES = 64 * 1024 * 1024
_SHORTEST_INPUT = 100
_LONGEST_WAIT = timedelta(minutes=10)
_NO_CREDIT = re.compile(r"insufficient_quota|credit_balance|billing_|(usage|spend)_limit_exceeded")
_TOO_LONG = re.compile(rb"too large to process|exceeds the context length")  # llama.cpp and Ollama, with 500
_BAD_KEY = re.compile(rb"API key not valid|API key expired|pass a valid API key")  # Gemini, with 400
_NO_DIMENSIONS = re.compile(rb"""Argument 'dimensions'|"body", ?"dimensions"]""")  # Voyage and Mistral
_ADVICE = {
    401: "check BIDE_EMBEDDINGS_KEY",
    403: "check BIDE_EMBEDDINGS_KEY",
    404: "check BIDE_EMBEDDINGS_URL and BIDE_EMBEDDINGS_MODEL",
}

Vector = list[float]


class _InputRefused(ProviderFailed):
    """The provider refused the input, perhaps for its size."""


class _Unnumbered(Exception):
    """The answer does not say which vector is for which input."""


def embed(texts: Sequence[str], dimensions: int | None, timeout: float = TIMEOUT) -> list[Vector]:
    """Return a unit vector for each text. `dimensions` is that of the stored vectors, if there are any."""
    # No `encoding_format`: floats are the default, and Voyage refuses to be asked for them.
    options: dict[str, Any] = {"model": conf().embeddings_model}
    if conf().embeddings_dimensions:
        options["dimensions"] = conf().embeddings_dimensions
    vectors = _embed(texts, options, time.monotonic() + timeout)
    expected = dimensions or conf().embeddings_dimensions or len(vectors[0])
    for vector in vectors:
        if len(vector) != expected:
            raise ProviderFailed(
                f"answered with {len(vector)} dimensions where {expected} were expected: "
                + (
                    "check that the model takes BIDE_EMBEDDINGS_DIMENSIONS"
                    if conf().embeddings_dimensions
                    else "restore the model, or name the new one in BIDE_EMBEDDINGS_MODEL"
                )
            )
    return vectors


def _embed(texts: Sequence[str], options: dict[str, Any], give_up_at: float) -> list[Vector]:
    """One oversized input fails its whole batch, so halve the batch, and then that input."""
    parts: list[Sequence[str]]
    try:
        return _ask(texts, options, give_up_at)
    except _Unnumbered:  # order is not promised, so only one at a time is certain
        parts = [[text] for text in texts]
    except _InputRefused:
        if len(texts) > 1:
            parts = [texts[: len(texts) // 2], texts[len(texts) // 2 :]]
        elif len(text := texts[0].strip()) > _SHORTEST_INPUT:
            parts = [[text[: len(text) // 2]]]
        else:
            raise
    return [vector for part in parts for vector in _embed(part, options, give_up_at)]


def endpoint(url: str) -> str:
    """Complete the embeddings URL from a server's address, its base URL or the full URL."""
    parts = urllib3.util.parse_url(url)
    base = (parts.path or "").rstrip("/") or "/v1"
    return parts._replace(path=base.removesuffix("/embeddings") + "/embeddings").url


def _ask(texts: Sequence[str], options: dict[str, Any], give_up_at: float) -> list[Vector]:
    response = _post(options | {"input": texts}, give_up_at)
    if response.status_code in (400, 422) and _adapt(options, response.content):
        return _ask(texts, options, give_up_at)
    if response.status_code != 200:
        raise _refusal(response, response.content)
    return _vectors(response.content, len(texts))


def _adapt(options: dict[str, Any], refusal: bytes) -> bool:
    """Change the option that a refusal names to the other way of giving it. Each changes once at most."""
    if "dimensions" in options and _NO_DIMENSIONS.search(refusal):
        options["output_dimension"] = options.pop("dimensions")
    elif "encoding_format" not in options and b"encoding_format" in refusal:
        options["encoding_format"] = "float"
    else:
        return False
    return True


def _post(request: dict[str, Any], give_up_at: float) -> requests.Response:
    settings = conf()
    try:
        # The operator's own setting, and often a private address, so it is not filtered.
        with limited_session(max(give_up_at - time.monotonic(), 0.001), _MAX_ANSWER_BYTES) as session:
            return session.post(
                endpoint(str(settings.embeddings_url)),
                json=request,
                headers={"Authorization": f"Bearer {key}"}
                if (key := settings.embeddings_key.strip())
                else {},
                allow_redirects=False,
            )
    except requests.Timeout:
        raise ProviderFailed("did not answer in time") from None
    except ResponseTooLarge:
        raise ProviderFailed("answered with more than 64 MiB") from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise ProviderFailed(f"could not be reached ({type(error).__name__})") from None


def _refusal(response: requests.Response, body: bytes) -> ProviderFailed:
    status, codes = response.status_code, _codes(body)
    said = f"answered {status}" + (f" ({codes[0]})" if codes else "")
    if status == 402 or any(_NO_CREDIT.search(code) for code in codes):
        return ProviderFailed(f"{said}: the account is out of quota or credit")
    if status == 400 and _BAD_KEY.search(body):
        return ProviderFailed(f"{said}: {_ADVICE[401]}")
    if status in (400, 413, 422) or (status == 500 and _TOO_LONG.search(body)):
        sized = " and BIDE_EMBEDDINGS_DIMENSIONS" if conf().embeddings_dimensions else ""
        return _InputRefused(f"{said} even to one short input: check BIDE_EMBEDDINGS_MODEL{sized}")
    advice = f": {_ADVICE[status]}" if status in _ADVICE else ""
    return ProviderFailed(said + advice, retry_after=_retry_after(response), busy=status == 429)


def _codes(body: bytes) -> list[str]:
    with suppress(ValueError, AttributeError, RecursionError):
        answer = json.loads(body)
        error = answer.get("error", answer)  # text-embeddings-inference has no wrapper
        named = [error.get("code"), error.get("type")]
        return [code for code in named if isinstance(code, str) and re.fullmatch(r"[a-z_]{1,60}", code)]
    return []


def _retry_after(response: requests.Response) -> timedelta:
    precise = parse_retry_after(response.headers.get("retry-after-ms")) / 1000
    return min(precise or parse_retry_after(response.headers.get("Retry-After")), _LONGEST_WAIT)


def _vectors(body: bytes, count: int) -> list[Vector]:
    try:
        items: list[Any] = json.loads(body)["data"]
        indexes = [item.get("index") or 0 for item in items]  # Gemini leaves out an index of 0
        if count > 1 and items and not any(indexes):
            raise _Unnumbered
        if sorted(indexes) != list(range(count)):
            raise ProviderFailed(f"did not answer with one vector for each of {count} inputs")
        return [_unit(_floats(items[indexes.index(index)]["embedding"])) for index in range(count)]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, struct.error):
        raise ProviderFailed("did not answer with embeddings: check BIDE_EMBEDDINGS_URL") from None


def _floats(embedding: Vector | str) -> Vector:
    if isinstance(embedding, str):
        return [value for (value,) in struct.iter_unpack("<f", base64.b64decode(embedding, validate=True))]
    return embedding


def _unit(vector: Vector) -> Vector:
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ProviderFailed("answered with a vector that is empty, zero or not a number")
    return [round(value / length, 9) for value in vector]  # PostgreSQL refuses what underflows a `real`
