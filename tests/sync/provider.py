"""A stand-in for an OpenAI-compatible embeddings endpoint."""

import json
import re
import zlib

from tests.sync.origins import Loopback

# Words that the stand-in takes to mean the same.
_SYNONYMS = {"automobile": "car"}


def bag_of_words(text, dimensions):
    vector = [0.001] * dimensions
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(_SYNONYMS.get(word, word).encode()) % dimensions] += 1
    return vector


class Provider(Loopback):
    """`fault(inputs)` may return the status, body and headers of another answer."""

    def __init__(self):
        self.dimensions, self.requests, self.embedded = 64, [], []
        self.model = lambda texts: [bag_of_words(text, self.dimensions) for text in texts]
        self.repair()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def repair(self):
        self.fault = lambda inputs: None

    def fail(self, status=503, body=None, headers=None, when=lambda inputs: True):
        self.fault = lambda inputs: (status, body or {}, headers) if when(inputs) else None

    @property
    def probes(self):
        return [request["input"] for request in self.requests if is_probe(request["input"])]

    def answer(self, request):
        if request.path != "/v1/embeddings":
            return request.reply(404)
        asked = json.loads(request.body)
        self.requests.append(asked | {"authorization": request.headers["Authorization"]})
        if fault := self.fault(asked["input"]):
            return request.reply(fault[0], json.dumps(fault[1]).encode(), fault[2])
        if not is_probe(asked["input"]):
            self.embedded += asked["input"]
        data = [
            {"index": index, "embedding": vector} for index, vector in enumerate(self.model(asked["input"]))
        ]
        request.reply(
            200, json.dumps({"object": "list", "data": data[::-1]}).encode()
        )  # order is not promised


def is_probe(inputs):
    return "def settle(order)" in inputs[0]
