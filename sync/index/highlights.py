"""Finding a query's words in a passage, as the index finds them: by stem, and by an identifier's parts."""

from collections.abc import Collection, Iterator, Sequence

from django.db import connection

from sync.index import words

Pieces = list[tuple[str, bool]]  # a whole text in order, and whether each piece matches
_Identifiers = list[list[words.Part]]


def highlight(texts: Sequence[str], terms: Collection[tuple[str, ...]]) -> list[Pieces]:
    located = [words.locate(text) for text in texts]
    spelled = [*terms, *(tuple(part.word for part in parts) for one in located for parts in one)]
    stems = _stems({word for parts in spelled for word in (*parts, words.whole(parts))})
    return [_cut(text, list(_spans(one, terms, stems))) for text, one in zip(texts, located, strict=True)]


def _stems(spellings: Collection[str]) -> dict[str, str]:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT word, strip(to_tsvector(%s::regconfig, word))::text FROM unnest(%s::text[]) word",
            [words.CONFIGURATION, list(spellings)],
        )
        return {word: stem or word for word, stem in cursor}


def _spans(
    identifiers: _Identifiers, terms: Collection[tuple[str, ...]], stems: dict[str, str]
) -> Iterator[tuple[int, int]]:
    wholes = {stems[words.whole(term)] for term in terms}
    for parts in identifiers:
        if stems[words.whole(tuple(part.word for part in parts))] in wholes:
            yield parts[0].start, parts[-1].end
    parts = [part for identifier in identifiers for part in identifier]
    stemmed = [stems[part.word] for part in parts]
    phrases = [[stems[word] for word in term] for term in terms]
    for at, stem in enumerate(stemmed):
        if stem in wholes:
            yield parts[at].start, parts[at].end
        for phrase in phrases:
            if stem == phrase[0] and stemmed[at : at + len(phrase)] == phrase:
                yield parts[at].start, parts[at + len(phrase) - 1].end


def _cut(text: str, spans: list[tuple[int, int]]) -> Pieces:
    pieces, done = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > done:
            pieces += [(text[done:start], False), (text[max(start, done) : end], True)]
            done = end
    return [piece for piece in (*pieces, (text[done:], False)) if piece[0]]
