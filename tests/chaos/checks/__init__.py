"""The checker. Each check takes the facts, and yields a sentence for each breach."""

from tests.chaos.checks.acknowledged import acknowledged_took_effect
from tests.chaos.checks.aftermath import doctor_clean_and_database_quiet
from tests.chaos.checks.compute_time import parked_time_not_metered
from tests.chaos.checks.culprits import faults_stayed_where_they_began
from tests.chaos.checks.facts import Facts
from tests.chaos.checks.innocents import innocents_unharmed
from tests.chaos.checks.once import nothing_happened_twice
from tests.chaos.checks.reasons import ended_or_blocked_for_a_reason
from tests.chaos.checks.substance import enough_happened
from tests.chaos.checks.winners import one_winner

CHECKS = [
    acknowledged_took_effect,
    nothing_happened_twice,
    one_winner,
    ended_or_blocked_for_a_reason,
    innocents_unharmed,
    faults_stayed_where_they_began,
    parked_time_not_metered,
    doctor_clean_and_database_quiet,
    enough_happened,
]


def breaches(evidence):
    facts = Facts(evidence)
    return {check.__name__: list(check(facts)) for check in CHECKS}
