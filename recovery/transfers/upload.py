"""Sending one chunk, and asking the upload session what it holds when the reply leaves that in doubt."""

from dataclasses import replace

from recovery.transfers.models import Transfer
from recovery.transfers.teams import client, responses
from recovery.transfers.teams.responses import CallResult, CallStatus


def send_chunk(transfer: Transfer, url: str, chunk: bytes) -> CallResult:
    """Send the next chunk under the transfer's claim. It goes again only if the session says it lacks it."""
    start, size, until = transfer.uploaded, transfer.publication.size, transfer.claim_expires_at
    end = start + len(chunk)

    def ask() -> CallResult:
        return responses.of_session(client.read_upload(url, until), start, end, size)

    if transfer.chunk_in_doubt and (found := ask()).held != start:
        return found
    sent = client.put_chunk(url, chunk, start, size, until)
    # A last chunk that timed out can still complete the file, and so end the session under this one.
    overtaken = transfer.chunk_in_doubt and end == size and sent.status in (*responses.GONE, 409)
    redirected = sent.status is not None and 300 <= sent.status < 400  # so the session did not answer
    if overtaken:
        return replace(sent, verdict=CallStatus.UNKNOWN)
    if sent.verdict != CallStatus.UNKNOWN or redirected:
        return sent
    found = ask()
    wait = max(sent.retry_after, found.retry_after)
    return replace(found, cause=f"{sent.cause} {found.cause}", retry_after=wait, in_doubt=True)
