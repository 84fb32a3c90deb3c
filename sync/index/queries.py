"""Turning a query into terms, and those into a tsquery."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

from sync.index import words
from sync.index.affixes import is_particle, without_particle, without_prefixes
from sync.index.folding import fold
from sync.index.words import STEM, Word

Phrase = tuple[str, ...]  # tokens in order
Term = tuple[Phrase, ...]  # the ways to write one word, identifier or quoted phrase

ANY = "*"  # ends a token that stands for all that begin with it
# A quote after a Hebrew letter marks an abbreviation.
_QUOTED = re.compile(r'(?<![א-ת])["“„«「]([^"“”»」]*)["“”»」]')
_ALPHABETIC = re.compile(f"[{words.ALPHABETS}]")
_HIRAGANA = re.compile("[\u3040-\u309f]+")


def terms(query: str) -> list[Term]:
    """What a passage needs, all of it, to match."""
    return _distinct(_term(group) for group, _ in _groups(query))


def loose_terms(query: str) -> list[Term]:
    """What counts towards a passage's rank when none has every term."""
    return _distinct(
        term for group, quoted in _groups(query) for term in ([_term(group)] if quoted else _loosened(*group))
    )


def _distinct(found: Iterable[Term]) -> list[Term]:
    return list(dict.fromkeys(tuple(dict.fromkeys(term)) for term in found))


def _groups(query: str) -> Iterator[tuple[list[Word], bool]]:
    """The words of each quoted phrase, and each other word alone, with whether they are quoted."""
    for number, text in enumerate(_QUOTED.split(fold(query))):
        found = list(words.scan(text))
        if number % 2:
            yield from [(found, True)] if found else []
            continue
        for word in found:
            attached = text[word.start - 1 : word.start].isalnum()
            if not (attached and word.unspaced and is_particle(_spelling(word))):  # as in API를
                yield [word], False


def _characters(word: Word) -> list[str]:
    return [part.text.partition("+")[0] for part in word.parts]


def _spelling(word: Word) -> str:
    return "".join(_characters(word))


def _run(characters: Iterable[str]) -> Phrase:
    return tuple(f"{one}+{following}" for one, following in pairwise([*characters, ANY]))


def _phrase(word: Word) -> Phrase:
    return _run(_characters(word)) if word.unspaced else tuple(part.text for part in word.parts)


def _term(group: list[Word]) -> Term:
    phrase = tuple(token for word in group for token in _phrase(word))
    if any(word.unspaced for word in group):
        stems = without_particle(_spelling(group[0])) if len(group) == 1 else []
        return (phrase, *(_run(stem) for stem in stems if len(stem) > 1))
    whole = words.whole(list(phrase))
    others = [whole]
    if not whole.isascii():
        stems_of = without_prefixes(whole)
        others += [STEM + whole, *stems_of, *(STEM + stem for stem, article in stems_of.items() if article)]
    return (phrase, *((other,) for other in others))


def _loosened(word: Word) -> Iterator[Term]:
    term = _term([word])
    if not word.unspaced:
        yield (*term, *((STEM + stem,) for stem in without_prefixes(word.parts[0].text)))
    else:
        yield (*term, *(_run(stem) for stem in without_particle(_spelling(word))))
        # The run may be a whole sentence. Its words are unknown, so pieces of a word's length stand for them.
        characters = _characters(word)
        size = 3 if _ALPHABETIC.match(characters[0]) else 2
        for at in range(len(characters) - size + 1):
            if not _HIRAGANA.fullmatch("".join(piece := characters[at : at + size])):  # mostly grammar
                yield (_run(piece),)


def tsquery(wanted: Collection[Term], operator: str = "&") -> str:
    return f" {operator} ".join(f"({' | '.join(map(_tsphrase, term))})" for term in wanted)


def _tsphrase(phrase: Phrase) -> str:
    # A prefix is slow to look up, and the pair before a run's last character holds that character too.
    if len(phrase) > 1 and phrase[-2].endswith("+" + phrase[-1].removesuffix("+" + ANY)):
        phrase = phrase[:-1]
    return " <-> ".join(
        words.encode(token.removesuffix(ANY)) + (":*" if token.endswith(ANY) else "") for token in phrase
    )
