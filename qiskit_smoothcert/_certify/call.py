"""One call of the classifier: checked and journalled first, then carried out."""

import secrets
import tempfile
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._checks import real_number
from .._engines.control import Control
from .._engines.journal import Journal
from .._engines.kept_model import model_beside, offering_kept_model
from .._engines.runner import Runner
from .._files import FilePath
from .._streams import Purpose
from ..stats._procedure import Procedure
from .draws import Voting, chunks
from .loop import Gathered, gather
from .request import Request


@dataclass(frozen=True)
class Seed:
    value: int
    given: bool
    """If not, a journal's seed takes its place."""


class Call:
    """Everything that can be refused is refused by the constructor, before any work."""

    def __init__(
        self,
        runner: Runner,
        request: Request,
        procedure: Procedure,
        seed: Seed,
        purpose: Purpose,
        *,
        journal: FilePath | None = None,
        budget: float | None = None,
        progress: bool | None = None,
        keep_model: Callable[[Path], None] | None = None,
    ) -> None:
        """`keep_model` saves a classifier that building it again might not give back."""
        self._runner, self._progress = runner, progress
        # A certificate can abstain, but a prediction without a draw would be made up.
        self._needs_every_input = purpose != Purpose.CERTIFICATION
        self._budget = checked_budget(budget, runner)
        self._capacity = runner.capacity(request.states)
        runner.check_noise(request.values, request.sigma)
        shots = runner.shots if runner.engine.exact else None
        self.voting = Voting(
            runner.model, request, procedure, seed.value, purpose, shots, runner.engine.exact
        )
        self._check_budget_suffices()
        # Paid results are kept even when the user did not think of a journal.
        self._temporary = journal is None and runner.remote
        path = _spare_journal_path() if self._temporary else journal
        self._journal = None if path is None else Journal(path, durable=runner.engine.queued)
        if self._journal is not None:
            try:
                if keep_model is not None and self._journal.header is None:
                    keep_model(model_beside(self._journal.path))
                with offering_kept_model(self._journal.path):
                    self._resume(self._journal, seed)
            except BaseException:
                self._journal.close()
                raise

    def _check_budget_suffices(self) -> None:
        """Refuse a budget that would be spent before there is anything to return."""
        if self._budget is None:
            return
        everyone, stop = np.arange(len(self.voting.request)), self.voting.procedure.looks[0]
        missing, needed = stop * (len(everyone) if self._needs_every_input else 1), 0.0
        for chunk in chunks(0, everyone, 0, stop, self._capacity):
            cost = self._runner.engine.cost(self.voting.outline(chunk, np.empty((0, 0))))
            needed += cost.seconds if cost else 0.0
            if needed > self._budget:
                raise RuntimeError(
                    f"the budget of {self._budget:g} QPU seconds cannot pay for a first result, "
                    f"which takes at least {needed:.1f} s, so nothing was submitted; see "
                    "clf.plan(), then raise the budget or ask for fewer draws or shots"
                )
            if (missing := missing - int(chunk.repeats.sum())) <= 0:
                return

    def _resume(self, journal: Journal, seed: Seed) -> None:
        runner, voting = self._runner, self.voting
        recorded = {} if journal.header is None else journal.header["settings"]
        if not seed.given:
            voting = replace(voting, seed=recorded.get("seed", seed.value))
        asked = ("num_samples", "alpha", "method", "target_radius", "precision", "bound", "rule")
        settings: dict[str, Any] = {
            "purpose": voting.purpose.name.lower(),
            "circuit": runner.model.fingerprint,
            **voting.request.identity(runner.model),
            **{name: getattr(voting.procedure, name) for name in asked},
            "engine": runner.engine.name,
            "engine settings": getattr(runner.engine, "settings", {}),
            "shots": runner.shots,
            "draws_per_job": runner.draws_per_job,
            "seed": voting.seed,
        }
        # The looks and the chunks' size are read back, not compared: a release may retune them.
        layout = recorded.get("layout") or {
            "procedure": voting.procedure.to_dict(),
            "capacity": self._capacity,
        }
        journal.begin({**settings, "layout": layout})
        self._capacity = (layout["capacity"][0], layout["capacity"][1])
        self.voting = replace(voting, procedure=Procedure.from_dict(layout["procedure"]))

    def perform(self, cancelled: threading.Event | None = None) -> Gathered:
        """Gather the votes; if the budget runs out, warn and give what is complete."""
        journal, finished = self._journal, False
        control = Control(journal=journal, budget=self._budget, cancelled=cancelled)
        resume = "" if journal is None else f"repeat the call with journal={str(journal.path)!r}"
        try:
            gathered = gather(self._runner, self.voting, self._capacity, control, self._progress)
            if (spent := gathered.budget_spent) is not None:
                advice = f"{resume} and a larger budget" if resume else "raise the budget"
                drawn = gathered.outcome.num_samples
                if not (drawn.all() if self._needs_every_input else drawn.any()):
                    raise RuntimeError(f"{spent}; see clf.plan(), then ask for less or {advice}")
                warnings.warn(f"{spent}; to decide the other inputs, {advice}", stacklevel=4)
            finished = spent is None
            return gathered
        except BaseException as error:
            if journal is not None and self._temporary and not journal.records("charge"):
                finished = True
            elif resume:
                error.add_note(f"Finished work is kept. To go on, {resume}")
            raise
        finally:
            if journal is not None:
                journal.close()
                if finished and self._temporary:
                    journal.path.unlink()
                    model_beside(journal.path).unlink(missing_ok=True)


def checked_budget(budget: float | None, runner: Runner) -> float | None:
    """A budget in QPU seconds, which needs a device to be counted on."""
    if budget is None:
        return None
    if not runner.engine.queued:
        raise ValueError(
            f"budget counts QPU seconds, but {runner.engine.name} is not a device; leave it out, "
            "or rehearse with a fake backend as the sampler"
        )
    return real_number("budget", budget)


def _spare_journal_path() -> Path:
    return Path(tempfile.gettempdir()) / f"smoothcert-{secrets.token_hex(6)}.journal"
