"""The small words that Arabic, Hebrew and Korean attach to others. Words are given folded."""

# ruff: noqa: RUF001

from itertools import product


def _joined(*slots: str) -> list[str]:
    """Every prefix that takes at most one choice from each slot."""
    return list(filter(None, map("".join, product(*(["", *slot.split()] for slot in slots)))))


_PREFIXES = [*_joined("و ف", "ب ك ل ال بال كال لل"), *_joined("ו", "ש כש", "ה ב כ ל מ מה")]
_ARTICLES = ("ال", "لل", "ה")
_PARTICLES = (
    "은 는 을 를 에 으로 에서 에게 한테 께서 부터 까지 보다 처럼 마다 이나 이란 이랑 하고 "
    "에는 에도 에서는 에서도 에게는 으로는 로는 과는 와는 이다 입니다 인가요"
)
_DOUBTFUL_PARTICLES = "이 가 의 와 과 도 만 로"  # these also end many nouns of two syllables


def without_prefixes(word: str) -> dict[str, bool]:
    """What the word may be without its prefixes, and whether the article was among them.

    A single letter may as well belong to the word, so the article is the better evidence.
    """
    if not "\u05d0" <= word[0] <= "\u06ff":
        return {}
    stems = {word[len(one) :]: one.endswith(_ARTICLES) for one in _PREFIXES if word.startswith(one)}
    return {stem: article for stem, article in stems.items() if len(stem) >= (2 if article else 3)}


def is_particle(word: str) -> bool:
    return word in f"{_PARTICLES} {_DOUBTFUL_PARTICLES}".split()


def without_particle(word: str) -> list[str]:
    """What a Korean word may be without its particle."""
    return [
        word.removesuffix(particle)
        for particles, shortest in ((_PARTICLES, 1), (_DOUBTFUL_PARTICLES, 2))
        for particle in particles.split()
        if word.endswith(particle) and len(word) - len(particle) >= shortest
    ]
