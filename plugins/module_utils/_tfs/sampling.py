"""Sampling rates: as the inventory spells them, and as TfsModel.properties does."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from fractions import Fraction

from .._common.errors import RefusalError
from .._common.files import MANAGED
from .._common.yaml_text import look_alike

OFF = 0
OTHERS = "others"
RAREST = 10**12
MOST_RULES = 1000

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:[eE]-?[0-9]{1,2})?"
_RATE = re.compile(rf"({_NUMBER}) *(?:(%)|/ *([1-9][0-9]{{0,14}}))?")
_ROUNDING = Fraction(1, 1000)  # lets 0.3333 stand for 1/3


@dataclass(frozen=True)
class Sampling:
    """Each rate is the N of "one call in N", or OFF."""

    others: int = OFF
    rules: dict[str, int] = field(default_factory=dict)

    @property
    def text(self) -> str:
        lines = [f"# {MANAGED}", "# N logs one call in N+1.", f"{OTHERS}={_skipped(self.others)}"]
        lines += [f"models={','.join(self.rules)}", *(f"{name}={_skipped(rate)}" for name, rate in self.rules.items())]
        return "\n".join(lines) + "\n"


def _skipped(rate: int) -> str:
    return "off" if rate == OFF else str(rate - 1)


def spell(rate: int) -> str:
    return "off" if rate == OFF else f"1/{rate}"


def one_in(rate: object, variable: str) -> int:
    if rate is False or rate == "off":  # YAML reads a bare `off` as false
        return OFF
    match = _RATE.fullmatch(str(rate).strip())
    share = Fraction(match[1]) / (100 if match[2] else int(match[3] or 1)) if match else None
    if share is None or share > 1:
        raise RefusalError(f"{variable} is {rate!r}; write a share of calls, such as 1/10000, 0.01% or 0.0001, or off")
    if share == 0:
        return OFF
    exact = 1 / share
    if exact > RAREST:
        raise RefusalError(f"{variable} is {rate!r}, which is rarer than 1/{RAREST}; write off")
    if abs(round(exact) - exact) > exact * _ROUNDING:
        raise RefusalError(
            f"{variable} is {rate!r}, but TfsModel.properties can only say one call in N; "
            f"write 1/{math.floor(exact)} or 1/{math.ceil(exact)}"
        )
    return round(exact)


def is_plain_name(name: str) -> bool:
    """Whether it comes back unchanged out of a list in a properties file."""
    return bool(re.fullmatch(r"[^\s!,=#][^,=#]*", name)) and name == name.strip() and name.isprintable()


def check_rule_names(names: list[str], where: str) -> None:
    if len(names) > MOST_RULES:
        raise RefusalError(f"{where} has {len(names)} rules; the limit is {MOST_RULES}")
    for name in names:
        if not is_plain_name(name) or name in (OTHERS, "models") or len(name.encode()) > 128:
            raise RefusalError(
                f"{where} has the name {name[:200]!r}; use up to 128 bytes of UTF-8 with no comma, = or #, "
                "other than 'others' and 'models'"
            )


def parse_properties(text: str, where: str) -> Sampling:
    settings = _settings(text, where)
    if "models" not in settings and (unlisted := sorted(settings.keys() - {OTHERS})):
        raise RefusalError(
            f"{where} sets {unlisted[0][:80]!r}, and has no line models=... that names its rules" + _cause(unlisted[0])
        )
    names = [name.strip() for name in settings.pop("models", "").split(",") if name.strip()]
    check_rule_names(names, where)
    rates = {}
    for name in (OTHERS, *names):
        value = settings.get(name)
        if value is None:
            mend = _cause(name) or f"; add a line such as {name}=9999"
            raise RefusalError(f"{where} has no rate for {name}{mend}")
        if value != "off" and not re.fullmatch(r"[0-9]{1,12}", value):
            mend = _cause(value) or "; write a whole number N, for one call in N+1, or off"
            raise RefusalError(f"{where} has {value[:80]!r} for {name}{mend}")
        rates[name] = OFF if value == "off" else int(value) + 1
    return Sampling(rates.pop(OTHERS), rates)


def _cause(text: str) -> str:
    character = look_alike(text)
    return f"; it has {character}, so type that in ASCII" if character else ""


def _settings(text: str, where: str) -> dict[str, str]:
    if "\0" in text:
        raise RefusalError(f"{where} seems to be UTF-16; save it as UTF-8")
    settings: dict[str, str] = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), 1):
        setting = line.partition("#")[0].strip()
        if not setting or setting.startswith("!"):
            continue
        key, equals, value = (part.strip() for part in setting.partition("="))
        if re.search(r"[\udc80-\udcff]", setting):  # bytes that did not decode; in a comment they do no harm
            raise RefusalError(f"{where}, line {number}, is not UTF-8 text; save the file as UTF-8")
        if not key or not equals:
            raise RefusalError(f"{where}, line {number}, is {setting[:80]!r}{_cause(setting) or '; write key=value'}")
        if key in settings:
            raise RefusalError(f"{where}, line {number}, sets {key[:80]} a second time; keep one")
        settings[key] = value
    return settings
