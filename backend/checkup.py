"""Run checks that depend on each other, each within a time limit, and keep secrets out of what they say."""

import re
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Literal, NamedTuple

from spanloop.corpus import SpanloopError

Outcome = Literal["ok", "warning", "fault", "not checked"]

CHECK_SECONDS = 30.0
_LOGIN_IN_ADDRESS = re.compile(r"(?<=://)[^/\s]*@")


class Finding(NamedTuple):
    check: str
    outcome: Outcome
    message: str
    fix: str = ""


class Verdict(SpanloopError):
    """Ends a check with anything but "ok"."""

    def __init__(self, message: str, fix: str = "", outcome: Outcome = "fault") -> None:
        super().__init__(message)
        self.fix, self.outcome = fix, outcome


class Checkup:
    def __init__(self, report: Callable[[Finding], object]) -> None:
        self.findings: dict[str, Finding] = {}
        self._report = report
        self._secrets: set[str] = set()
        # For a check that could not run, the failed one that is the cause.
        self._cause: dict[str, str] = {}

    def hide(self, secrets: Iterable[str | None]) -> None:
        self._secrets.update(secret for secret in secrets if secret and secret.strip())

    def passed(self, name: str) -> bool:
        return name in self.findings and self.findings[name].outcome in ("ok", "warning")

    def run(
        self, name: str, check: Callable[[], str], *, needs: Iterable[str] = (), patience: float = 1
    ) -> None:
        """`check` returns what is well, or raises. `patience` multiplies its time limit."""
        if (broken := next((need for need in needs if not self.passed(need)), None)) is not None:
            cause = self._cause[name] = self._cause.get(broken, broken)
            found = self.findings[cause]
            reason = found.message if found.outcome == "not checked" else f'It depends on "{cause}".'
            finding = Finding(name, "not checked", reason)
        else:
            finding = _bounded(name, check, CHECK_SECONDS * patience)
        finding = finding._replace(message=self._clean(finding.message), fix=self._clean(finding.fix))
        self.findings[name] = finding
        self._report(finding)

    def _clean(self, text: str) -> str:
        """Servers' words are quoted, and may echo a secret or steer the terminal."""
        text = _LOGIN_IN_ADDRESS.sub("", text)
        for secret in sorted(self._secrets, key=len, reverse=True):
            # A very short password would also match inside ordinary words.
            whole = (
                re.escape(secret.strip())
                if len(secret) >= 8
                else rf"(?<!\w){re.escape(secret.strip())}(?!\w)"
            )
            text = re.sub(whole, "***", text)
        return "".join(character if character.isprintable() else " " for character in text)


def _bounded(name: str, check: Callable[[], str], seconds: float) -> Finding:
    """A socket's timeout covers neither a name lookup nor an answer that trickles, hence the thread."""
    outcome: Future[str] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(check())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    if not wait([outcome], seconds).done:
        fix = "Look for a firewall that drops packets or a server that is overloaded, and try again."
        return Finding(name, "fault", f"No answer within {seconds:.0f} s.", fix)
    try:
        return Finding(name, "ok", outcome.result())
    except Verdict as verdict:
        return Finding(name, verdict.outcome, str(verdict), verdict.fix)
    except (SpanloopError, OSError) as error:  # Ours name their own remedy.
        return Finding(name, "fault", str(error))
    except Exception as error:  # Its message might quote a token.
        fix = "Check that the address leads to the right server, in a version that spanloop supports."
        return Finding(name, "fault", f"The check failed with {type(error).__name__}.", fix)
