"""A stand-in for an OpenAI-compatible embeddings endpoint."""

import base64
import json
import re
import struct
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
    """`fault(inputs)` may return the status, body and headers of another answer.

    `dialect` names the service to behave as, where that differs from OpenAI.
    """

    dialect = "openai"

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
        if fault := self.fault(asked["input"]) or self.refusal(asked):
            return request.reply(fault[0], json.dumps(fault[1]).encode(), fault[2])
        if not is_probe(asked["input"]):
            self.embedded += asked["input"]
        size = asked.get("dimensions") or asked.get("output_dimension")
        data = [self.item(index, vector[:size]) for index, vector in enumerate(self.model(asked["input"]))]
        # Order is not promised.
        request.reply(200, json.dumps({"object": "list", "data": data[::-1]}).encode())

    def refusal(self, asked):
        match self.dialect:
            case "voyage" if asked.get("encoding_format", "base64") != "base64":
                said = "Value 'float' supplied for argument 'encoding_format' is not valid"
                return 400, {"detail": f"{said} -- accepted values are 'base64'"}, None
            case "voyage" if "dimensions" in asked:
                return 400, {"detail": "Argument 'dimensions' is not supported by our API"}, None
            case "mistral" if "dimensions" in asked:
                return 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "dimensions"]}]}, None
            case "gemini" if len(asked["input"]) > 100:
                return 400, [{"error": {"code": 400, "message": "at most 100 requests in one batch"}}], None
            case "text-embeddings-inference" if len(asked["input"]) > 32:
                return 413, {"message": "batch size > maximum allowed batch size 32", "code": 413}, None
            case "format-required" if "encoding_format" not in asked:
                return 400, {"error": {"message": "encoding_format must be 'float' or 'base64'"}}, None
        return None

    def item(self, index, vector):
        if self.dialect == "base64":
            vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        if self.dialect == "unnumbered" or (self.dialect == "gemini" and index == 0):
            return {"embedding": vector}
        return {"index": 0 if self.dialect == "all-zero" else index, "embedding": vector}


def is_probe(inputs):
    return "def settle(order)" in inputs[0]
