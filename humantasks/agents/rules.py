"""Guardrail rules, and the verdict that they give on a plan. Nothing here touches the database."""

import json
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from humantasks.agents.plans import Plan, Risk
from recovery.base.addresses import caseless


class Decision(StrEnum):
    """A guardrail decision. The members are ordered from the loosest to the strictest."""

    ALLOW = "allow"
    REQUIRE_APPROVAL = "require_approval"
    DENY = "deny"


_ORDERINGS: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_LIMIT = re.compile(
    r"([^\s<>=!]+)\s*(<=|>=|!=|==?|<|>|(?<=\s)(?:not\s+)?(?:in|matches)(?=\s))\s*([^\s<>=].*)", re.I
)


def _number(value: Any) -> Decimal | None:
    """Read a value as a finite number. Text counts too, since money is sent as text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _matches(text: str, pattern: str) -> bool:
    fold = _case_folder(pattern)
    return fnmatchcase(fold(text.strip()), fold(pattern).replace("[", "[[]"))


def _case_folder(wanted: str) -> Callable[[str], str]:
    """Choose a case folding. `casefold` would let `*@strasse.example` match straße.example."""
    return caseless if "@" in wanted else str.casefold


def matches_any(text: str, patterns: list[str]) -> bool:
    """`*` and `?` are wildcards, and letter case is ignored."""
    return any(_matches(text, pattern) for pattern in patterns)


@dataclass(frozen=True)
class ArgumentLimit:
    """A test of one argument: `cents <= 5000`, `currency in EUR, USD` or `to matches *@example.com`."""

    path: str
    test: str
    operands: list[str]

    @classmethod
    def parse(cls, text: str) -> "ArgumentLimit":
        found = _LIMIT.fullmatch(text.strip())
        if not found:
            raise ValueError(
                f"“{text}” is not a limit. Write one like `cents <= 5000` or `currency in EUR, USD`"
            )
        path, test, operand = found[1], " ".join(found[2].lower().split()), found[3]
        if test in _ORDERINGS and _number(operand) is None:
            raise ValueError(f"“{text}” must end in a plain number, such as 1500.50")
        parts = operand.strip("[]()").split(",") if test.endswith(("in", "matches")) else [operand]
        return cls(path, test, [part.strip().strip("\"'") for part in parts])

    def holds(self, arguments: Mapping[str, Any]) -> bool | None:
        """Whether the limit holds. None if the argument is missing or of a type it cannot judge."""
        value: Any = arguments
        for name in self.path.split("."):
            if not isinstance(value, Mapping) or name not in value:
                return None
            value = value[name]
        # A list, such as a mail's recipients, is judged only if all its items agree.
        answers = {self._judge(item) for item in (value if isinstance(value, list) else [value])}
        return answers.pop() if len(answers) == 1 else None

    def _judge(self, value: Any) -> bool | None:
        number = _number(value)
        if self.test in _ORDERINGS:
            return None if number is None else _ORDERINGS[self.test](number, Decimal(self.operands[0]))
        if isinstance(value, dict | list):
            return None
        text = value if isinstance(value, str) else json.dumps(value)
        if self.test.endswith("matches"):
            # `*@example.com` must not vouch for "thief@elsewhere.org, ann@example.com".
            parts = re.findall(r"[^,;\r\n]+", text)
            if text.count("@") > 1:  # whatever stands between the addresses
                parts += re.findall(r"[^@\s,;]*@[^@\s,;]*", text)
            answers = {matches_any(part, self.operands) for part in [text, *parts]}
            if len(answers) > 1:
                return None
            found = answers.pop()
        else:
            found = any(
                _case_folder(one)(text.strip()) == _case_folder(one)(one)
                or (number is not None and number == _number(one))
                for one in self.operands
            )
        return found != self.test.startswith(("!", "not"))


def _checked_limit(text: str) -> str:
    ArgumentLimit.parse(text)
    return text.strip()


class GuardrailRule(BaseModel, extra="forbid", frozen=True):
    """One rule of a guardrail profile. A condition that is an empty list matches everything."""

    tools: list[str] = []
    risks: list[Risk] = []
    targets: list[str] = []
    limits: list[Annotated[str, AfterValidator(_checked_limit)]] = []
    decision: Decision
    approvers: list[str] = []
    quorum: int | None = Field(None, ge=1, le=100)
    max_calls: int | None = Field(None, ge=0)

    def covers(self, tool: str) -> bool:
        return not self.tools or matches_any(tool, ["_".join(pattern.split()) for pattern in self.tools])

    def applies(self, plan: Plan) -> bool | None:
        if not self.covers(plan.tool) or (self.risks and plan.risk not in self.risks):
            return False
        if self.targets and not matches_any(plan.target, self.targets):
            return False
        answers = {ArgumentLimit.parse(limit).holds(plan.arguments.values) for limit in self.limits}
        return False if False in answers else None if None in answers else True


class Rules(BaseModel, extra="forbid", frozen=True):
    """The rules of one version of a profile. Nothing is allowed unless a rule allows it."""

    rules: list[GuardrailRule] = Field([], max_length=200)
    otherwise: Literal["require_approval", "deny"] = "require_approval"
    max_calls: int | None = Field(None, ge=0)


@dataclass(frozen=True)
class RuleMatch:
    """The rules' verdict on a plan. `rule` ends the decision's code. `reason` quotes no argument."""

    decision: Decision
    rule: str
    reason: str
    approvers: tuple[str, ...] = ()
    quorum: int | None = None


def decide(rules: Rules, plan: Plan, made: Mapping[str, int]) -> RuleMatch:
    """The first rule that applies decides. `made` counts the run's earlier calls of each tool.

    A rule that cannot be judged may or may not apply, so the strictest possible decision wins.
    """
    if rules.max_calls is not None and sum(made.values()) >= rules.max_calls:
        return RuleMatch(Decision.DENY, "call_cap", f"The profile allows {rules.max_calls} calls in a run.")
    readings = []
    for number, rule in enumerate(rules.rules, 1):
        applies = rule.applies(plan)
        if applies is not False:
            readings.append(_verdict_of(rule, number, made, sure=bool(applies)))
        if applies:
            break
    else:
        readings.append(RuleMatch(Decision(rules.otherwise), "no_rule", "No rule covers it."))
    return max(reversed(readings), key=lambda one: (list(Decision).index(one.decision), one.quorum or 0))


def _verdict_of(rule: GuardrailRule, number: int, made: Mapping[str, int], *, sure: bool) -> RuleMatch:
    calls = sum(count for tool, count in made.items() if rule.covers(tool))
    if rule.max_calls is not None and calls >= rule.max_calls:
        return RuleMatch(Decision.DENY, "call_cap", f"Rule {number} allows {rule.max_calls} calls in a run.")
    code, verb = {
        Decision.ALLOW: ("allowed", "allows it"),
        Decision.REQUIRE_APPROVAL: ("approval_required", "requires approval"),
        Decision.DENY: ("denied", "denies it"),
    }[rule.decision]
    doubt = "" if sure else ", since an argument that it limits is missing or cannot be judged"
    reason = f"Rule {number} {verb}{doubt}."
    return RuleMatch(rule.decision, code if sure else "unjudged", reason, tuple(rule.approvers), rule.quorum)
