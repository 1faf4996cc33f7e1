"""What the ideal and the noisy simulator share: the way from a batch to the kernel that runs it."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from weakref import WeakKeyDictionary

from ..._model.inputs import InputState
from ..._model.model import Model
from ..base import Advance, Batch, LocalEngine, Scores, unwatched
from .arrays import Array
from .gates import UnsupportedError
from .parts import score_each_input, sum_over_bases


class Simulator(LocalEngine):
    """Where sites lie in a preparation or a change of basis, each has a simulator of its own."""

    _title: str
    _remedy_for_states: str

    def __init__(self, model: Model) -> None:
        self._model = model
        self._by_state: WeakKeyDictionary[InputState, Simulator] = WeakKeyDictionary()

    def score(self, batch: Batch, advance: Advance = unwatched) -> Scores:
        """Each row's class probabilities, shares of shots or expectations."""
        with self._refusing_states():
            if any(map(self.has_sites_in, batch.states or ())):
                return score_each_input(batch, self._starting_with, self, advance)
            if self._model.turned_qubits:
                return sum_over_bases(batch, self._by_basis, advance)
            return self._run(batch, advance)

    @abstractmethod
    def measure(self, batch: Batch, shots: int, advance: Advance = unwatched) -> Array:
        """The shots of a readout by outcomes, for a batch without states.

        Returns:
            The bytes of a ``BitArray`` of shape (rows,). A clbit that no class depends on is 0.

        Raises:
            UnsupportedError: If too many qubits are live.
        """

    @abstractmethod
    def _run(self, batch: Batch, advance: Advance) -> Scores:
        """Score a batch whose sites all lie in the model's own circuit."""

    @abstractmethod
    def _build_for_bases(self) -> list["Simulator"]:
        """One for what each basis adds to the scores."""

    @abstractmethod
    def _build_for_state(self, state: InputState) -> "Simulator":
        """One whose circuit begins with the state's preparation."""

    @cached_property
    def _by_basis(self) -> list["Simulator"]:
        return self._build_for_bases()

    def _starting_with(self, state: InputState) -> "Simulator | None":
        if self.has_sites_in(state) and state not in self._by_state:
            self._by_state[state] = self._build_for_state(state)
        return self._by_state.get(state)

    @contextmanager
    def _refusing_states(self) -> Iterator[None]:
        """The circuit itself was accepted when the engine was built."""
        try:
            yield
        except UnsupportedError as reason:
            raise UnsupportedError(
                f"{self._title} cannot prepare an input state, since "
                f"{reason}; encode the inputs with parameters, or {self._remedy_for_states}"
            ) from None
