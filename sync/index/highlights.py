"""Finding a query's terms in a passage, by the tokens and stems that the index finds them by."""

from collections.abc import Collection, Iterator, Sequence

from django.db import connection

from sync.index import folding, words
from sync.index.queries import ANY, Term
from sync.index.words import Token

Pieces = list[tuple[str, bool]]  # a whole text in order, and whether each piece matches


def highlight(texts: Sequence[str], terms: Collection[Term]) -> list[Pieces]:
    located = [_locate(text) for text in texts]
    phrases = {phrase for term in terms for phrase in term}
    spellings = {token.text for runs in located for run in runs for token in run}.union(*phrases)
    stems = {word: word for word in spellings} | _stems([word for word in spellings if word.isascii()])
    stemmed = [[stems[word] for word in phrase] for phrase in phrases]
    return [
        _cut(text, [span for run in runs for span in _spans(run, stemmed, stems)])
        for text, runs in zip(texts, located, strict=True)
    ]


def _locate(text: str) -> list[list[Token]]:
    """The tokens with their places in the text as written: all the parts in order, then each extra alone."""
    origins, found = folding.origins(text), list(words.scan(folding.fold(text)))

    def placed(token: Token, offset: int) -> Token:
        return Token(token.text, origins[offset + token.start][0], origins[offset + token.end - 1][1])

    parts = [placed(part, word.start) for word in found for part in word.parts]
    return [parts, *([placed(extra, word.start)] for word in found for extra in word.extras)]


def _stems(spellings: Collection[str]) -> dict[str, str]:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT word, strip(to_tsvector(%s::regconfig, word))::text FROM unnest(%s::text[]) word",
            [words.CONFIGURATION, list(spellings)],
        )
        return {word: stem or word for word, stem in cursor}


def _spans(run: list[Token], phrases: list[list[str]], stems: dict[str, str]) -> Iterator[tuple[int, int]]:
    stemmed = [stems[token.text] for token in run]
    for phrase in phrases:
        for at in range(len(run) - len(phrase) + 1):
            if _is(stemmed[at], phrase[0]) and all(map(_is, stemmed[at : at + len(phrase)], phrase)):
                yield run[at].start, run[at + len(phrase) - 1].end


def _is(token: str, wanted: str) -> bool:
    return token.startswith(wanted[:-1]) if wanted.endswith(ANY) else token == wanted


def _cut(text: str, spans: list[tuple[int, int]]) -> Pieces:
    pieces, done = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > done:
            pieces += [(text[done:start], False), (text[max(start, done) : end], True)]
            done = end
    return [piece for piece in (*pieces, (text[done:], False)) if piece[0]]
