import math
from datetime import timedelta

import pytest

from recovery.models import Workspace
from sync import repositories
from sync.failures import ProviderFailed
from sync.index import provider as client
from sync.index.search import search_workspace
from sync.models import Embedding
from tests.support.prepare_sync import load_model
from tests.sync.provider import bag_of_words

FILES = {"garage": "the car needs petrol", "kitchen": "bread and butter", "garden": "roses in bloom"}


def test_search_is_hybrid_and_falls_back_to_words(origin, provider, track):
    origin.commit(FILES)
    repo = track(origin)
    assert (repo.find("automobile")[0], search_workspace("default", "automobile").mode) == (
        "garage",
        "hybrid",
    )
    provider.fail()
    found = search_workspace("default", "butter")
    assert ([hit.path for hit in found.items], found.mode) == (["kitchen"], "full-text")
    assert found.note == "The embedding provider answered 503."


def test_unchanged_text_is_never_embedded_twice(origin, provider, track):
    origin.commit(FILES | {"copy": FILES["garden"]})
    repo = track(origin)
    origin.commit({"garage": None, "moved": FILES["garage"], "kitchen": "soup"})
    repo.sync()
    origin.commit({"new": "a rewrite"}, "--amend")
    repo.sync()
    assert track(origin, "twin").status == "ok"
    assert sorted(provider.embedded) == sorted([*FILES.values(), "soup", "a rewrite"])
    assert Embedding.objects.filter(repository_id=repo.id).count() == 4


def test_workspaces_share_no_vectors(origin, provider, track):
    Workspace.objects.create(name="other")
    origin.commit({"a": "text"})
    track(origin), track(origin, workspace="other")
    assert provider.embedded == ["text", "text"]
    assert len(search_workspace("other", "anything").items) == 1


def test_what_was_embedded_before_a_failure_is_kept_but_not_served(origin, provider, track, settings):
    settings.BIDE_EMBEDDINGS_BATCH = 1
    origin.commit({"first": "served"})
    repo = track(origin)
    origin.commit(FILES)
    provider.fail(when=lambda inputs: len(provider.embedded) == 3 and inputs != ["car"])
    repo.sync()
    assert (repo.failure_class, repo.find("car")) == ("embedding", ["first"])
    provider.repair()
    origin.commit({"more": "later"})
    repo.sync()
    assert sorted(provider.embedded) == sorted([*FILES.values(), "served", "car", "later"])


def test_a_change_of_model_embeds_again(origin, provider, track, settings):
    origin.commit(FILES)
    repo = track(origin)
    settings.BIDE_EMBEDDINGS_MODEL, provider.dimensions = "second", 80
    assert search_workspace("default", "car").mode == "full-text"
    repo.sync()
    assert [len(row.vector) for row in Embedding.objects.all()] == [80] * 3
    assert repo.find("automobile")[0] == "garage"


def test_a_model_that_changes_under_its_name_is_caught(origin, provider, track, flows):
    origin.commit(FILES)
    repo = track(origin)
    provider.dimensions = 48
    origin.commit({"new": "text"})
    repo.sync()
    flows.advance("31s")
    assert "48 dimensions where 64 were expected" in repo.stop_reason
    assert repo.recovery_state == "recovery-probe-backoff"
    repositories.embed_again()
    flows.advance("1m")
    assert (repo.status, Embedding.objects.count()) == ("ok", 4)


def test_a_rate_limit_pauses_a_sync_that_is_making_progress(origin, provider, track, flows, settings):
    settings.BIDE_EMBEDDINGS_BATCH = 2
    origin.commit(FILES)
    limited = {"error": {"code": "rate_limit_exceeded"}}
    provider.fail(429, limited, {"Retry-After": "120"}, when=lambda inputs: len(provider.requests) == 2)
    repo = track(origin)
    flows.advance("1m")
    assert (repo.summary, repo.consecutive_failures) == ("It is embedding: 2 of 3 passages.", 0)
    flows.advance("61s")
    assert (repo.status, len(provider.embedded)) == ("ok", 3)


@pytest.mark.parametrize("size", [None, 48])
@pytest.mark.parametrize(
    ("dialect", "count"),
    [
        *[(name, 3) for name in ("openai", "voyage", "mistral", "format-required", "base64")],
        *[
            ("gemini", 1),
            ("gemini", 101),
            ("text-embeddings-inference", 33),
            ("unnumbered", 3),
            ("all-zero", 3),
        ],
    ],
)
def test_each_text_gets_its_own_vector_from_every_provider(provider, settings, dialect, count, size):
    provider.dialect, settings.BIDE_EMBEDDINGS_DIMENSIONS = dialect, size
    texts = [f"text {number} " + "more " * number for number in range(count)]
    for text, vector in zip(texts, client.embed(texts, None), strict=True):
        own = bag_of_words(text, 64)[:size]
        assert vector == pytest.approx([value / math.hypot(*own) for value in own], abs=1e-6)
    assert len(provider.requests) <= 4


@pytest.mark.parametrize("indexes", [[None, None, 2], [0, 1, 1], [1, 2, 3], [0, 1], [0, 1, -1], [0, 1, 2, 3]])
def test_vectors_that_cannot_be_matched_to_their_texts_are_refused(provider, indexes):
    provider.fail(200, {"data": [{"embedding": [1]} | ({"index": at} if at else {}) for at in indexes]})
    with pytest.raises(ProviderFailed, match="one vector for each"):
        client.embed(["a", "b", "c"], None)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, {}),
        (413, {}),
        (500, {"error": "too large to process"}),
        (500, {"error": "the input length exceeds the context length"}),
    ],
)
def test_an_input_that_is_too_long_is_isolated_and_cut(provider, status, body):
    provider.fail(status, body, when=lambda inputs: max(map(len, inputs)) > 300)
    assert len(client.embed(["one", "x" * 1000, "three"], None)) == 3
    assert provider.embedded == ["one", "x" * 250, "three"]


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (401, {"error": {"message": "Bad key sk-secret", "code": "invalid_api_key"}}, "BIDE_EMBEDDINGS_KEY"),
        (429, {"error": {"type": "insufficient_quota", "code": None}}, "out of quota"),
        (400, {"error": "sk-secret"}, "check BIDE_EMBEDDINGS_MODEL"),
        (400, [{"error": {"code": 400, "message": "API key not valid."}}], "BIDE_EMBEDDINGS_KEY"),
        (402, {}, "out of quota"),
        (200, "<html>", "did not answer with embeddings"),
        (200, {"data": []}, "one vector for each"),
        (200, {"data": [{"index": 0, "embedding": "AAAA"}]}, "did not answer with embeddings"),
        (200, {"data": [{"index": 0, "embedding": [0, 0]}]}, "zero"),
        (200, {"data": [{"index": 0, "embedding": [float("nan")]}]}, "not a number"),
    ],
)
def test_a_bad_answer_is_named_without_its_text(provider, settings, status, body, said):
    settings.BIDE_EMBEDDINGS_KEY = "sk-secret"
    provider.fail(status, body)
    with pytest.raises(ProviderFailed, match=said) as raised:
        client.embed(["text"], None)
    assert ("sk-secret" in str(raised.value), raised.value.busy) == (False, False)
    assert provider.requests[0]["authorization"] == "Bearer sk-secret"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "1500", "Retry-After": "9"}, 1.5),
        ({"Retry-After": "junk"}, 0),
        ({"Retry-After": "9999"}, 600),
    ],
)
def test_retry_after_is_read(provider, headers, seconds):
    provider.fail(429, headers=headers)
    with pytest.raises(ProviderFailed) as raised:
        client.embed(["text"], None)
    assert raised.value.retry_after == timedelta(seconds=seconds)


def test_a_silent_provider_times_out(provider):
    provider.fault = lambda inputs: provider.stopped.wait(60) and None
    with pytest.raises(ProviderFailed, match="did not answer in time"):
        client.embed(["text"], None, timeout=0.1)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/embeddings"])
def test_the_url_may_be_the_server_its_base_or_the_endpoint(path):
    assert client.endpoint(f"https://models.test{path}?v=1") == "https://models.test/v1/embeddings?v=1"


@pytest.mark.slow
def test_a_real_model_finds_a_passage_by_meaning(origin, provider, track):
    model = load_model()
    provider.model = lambda texts: [vector.tolist() for vector in model.embed(texts)]
    origin.commit(
        {
            "one.md": "Customers who return a purchase within thirty days are reimbursed in full.",
            "two.md": "The server is restarted every night, after the backups have finished.",
            "three.md": "New staff receive a laptop and a badge on their first morning.",
        }
    )
    repo = track(origin)
    assert repo.find("getting my money back")[0] == "one.md"
    assert repo.find("onboarding equipment for employees")[0] == "three.md"
