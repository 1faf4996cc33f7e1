"""Expands composite gates, so that nothing later has to trust an operation's name.

`build_model` flattens the user's circuit once, and so does the reader of input states. The result
must compute what the given circuit does. That includes moving the bits that conditions, switches
and stores name directly, which an instruction's ``clbits`` need not list.
"""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import (
    AnnotatedOperation,
    BoxOp,
    CircuitInstruction,
    Clbit,
    Instruction,
    Qubit,
    Store,
)
from qiskit.circuit.classical import expr, types
from qiskit.circuit.exceptions import CircuitError
from qiskit.circuit.library import (
    HamiltonianGate,
    Initialize,
    PermutationGate,
    StatePreparation,
    UnitaryGate,
    get_standard_gate_name_mapping,
)
from qiskit.exceptions import QiskitError
from qiskit.primitives import BaseEstimatorV2, BaseSamplerV2
from qiskit.providers import BackendV2
from qiskit.synthesis import MatrixExponential
from qiskit.transpiler import TranspilerError

from .._internals.qiskit import append_unchecked
from .state_preparation import checked_definition, elementary
from .vendor import VENDORS, standard_definition

PREPARATIONS = ("initialize", "state_preparation", "state_preparation_dg")
"""They are kept whole unless they are asked for: simulators apply them much faster so."""

CLASSICAL_FIELDS = ("condition", "target", "lvalue", "rvalue")
"""The attributes in which control flow and stores name bits directly."""


def flattened(circuit: QuantumCircuit, also: Collection[str] = ()) -> QuantumCircuit:
    """A copy with no global phase, and with composite gates and those named in `also` expanded."""
    flat = circuit.copy_empty_like()
    flat.global_phase, flat.metadata = 0, {}
    try:
        _expand(circuit, circuit.qubits, circuit.clbits, flat, also)
    except RecursionError:
        raise ValueError(
            "the circuit nests its gates or blocks too deep for Python's recursion limit of "
            f"{sys.getrecursionlimit()}; join its parts with compose rather than append"
        ) from None
    return flat


def check_pass_manager(pass_manager: Any) -> None:
    """Accept None, or whatever compiles with ``run``; a backend's ``run`` would submit a job."""
    submits = isinstance(pass_manager, BackendV2 | BaseSamplerV2 | BaseEstimatorV2)
    if pass_manager is not None and (submits or not callable(getattr(pass_manager, "run", None))):
        raise TypeError(
            f"pass_manager must be a PassManager, got {type(pass_manager).__name__}; build one "
            "with qiskit.generate_preset_pass_manager(backend=backend, seed_transpiler=0)"
        )


def compiled_for_any_state(pass_manager: Any, circuit: QuantumCircuit) -> QuantumCircuit:
    """Run a pass manager so that an input state can be put in front of the result.

    A preset would take idle qubits for clean ancillas of an ``mcx``, and would not check the
    gates that it prepares a state with.
    """
    flat = flattened(circuit, also=("mcx", *PREPARATIONS))
    try:
        return pass_manager.run(flat)
    except TranspilerError:  # The target may lack one of IBM's instructions.
        if (standard := flattened(flat, also=(VENDORS,))) == flat:
            raise
    return pass_manager.run(standard)


def _expand(
    body: QuantumCircuit,
    qubits: Sequence[Qubit],
    clbits: Sequence[Clbit],
    flat: QuantumCircuit,
    also: Collection[str],
) -> None:
    wire = dict(zip([*body.qubits, *body.clbits], [*qubits, *clbits], strict=True))
    for instruction in body.data:
        on_qubits, on_clbits = (
            [wire[q] for q in instruction.qubits],
            [wire[c] for c in instruction.clbits],
        )
        operation, definition = instruction.operation, None
        if isinstance(operation, BoxOp) and not _declares(operation.body):
            definition = operation.body
        elif instruction.is_control_flow():
            blocks = [_block_on(block, on_clbits, flat, also) for block in operation.blocks]
            operation = _rewired(operation.replace_blocks(blocks), wire, flat.cregs)
        elif isinstance(operation, Store):
            operation = _rewired(operation, wire, flat.cregs)
        elif isinstance(operation, UnitaryGate):
            if instruction.name != "unitary":
                operation = UnitaryGate(operation.to_matrix(), instruction.label, check_input=False)
        elif isinstance(operation, Initialize | StatePreparation):
            if instruction.name in also or instruction.name not in PREPARATIONS:
                definition = checked_definition(operation)
        elif VENDORS in also and (standard := standard_definition(instruction)):
            definition = standard
        elif not instruction.is_standard_gate() or instruction.name in also:
            definition = _definition(instruction)
        elif instruction.name == "global_phase":
            continue
        if definition is not None:
            _expand(definition, on_qubits, on_clbits, flat, also)
            continue
        # Qiskit itself copies only gates with parameters, and the user may edit any gate later.
        operation = deepcopy(operation)
        if instruction.is_standard_gate():
            append_unchecked(flat, CircuitInstruction(operation, on_qubits))
        else:
            flat.append(operation, on_qubits, on_clbits, copy=False)


def _block_on(
    block: QuantumCircuit, clbits: list[Clbit], outer: QuantumCircuit, also: Collection[str]
) -> QuantumCircuit:
    """A flattened block on the outer circuit's own bits, which ``compose`` and Aer assume."""
    flat, present = QuantumCircuit(block.qubits, clbits), set(clbits)
    for register in outer.cregs:
        if present.issuperset(register):
            flat.add_register(register)
    for variable in block.iter_input_vars():
        flat.add_input(variable)
    for identifier in block.iter_captures():
        flat.add_capture(identifier)
    for variable in block.iter_declared_vars():
        flat.add_uninitialized_var(variable)
    for stretch in block.iter_declared_stretches():
        flat.add_stretch(stretch)
    _expand(block, block.qubits, clbits, flat, also)
    return flat


def _declares(body: QuantumCircuit) -> bool:
    return bool(body.num_declared_vars or body.num_declared_stretches)


def _definition(instruction: CircuitInstruction) -> QuantumCircuit | None:
    operation = instruction.operation
    if instruction.name == "quantum_channel":
        return None
    try:
        if isinstance(operation, Instruction) and not isinstance(operation, PermutationGate):
            definition = operation.definition
        else:
            _refuse_borrowed_names(operation)
            alone = QuantumCircuit(operation.num_qubits)
            alone.append(operation, alone.qubits)
            definition = elementary(alone)
    except (QiskitError, CircuitError, TypeError) as error:
        raise ValueError(
            f"the instruction {instruction.name!r} cannot be expanded into gates while its "
            f"parameters are unbound ({error}); {_remedy_for_unbound(operation)}"
        ) from error
    if definition is not None and _declares(definition):
        raise ValueError(
            f"the instruction {instruction.name!r} declares variables of its own; add its "
            "circuit with compose rather than append"
        )
    return definition


def _remedy_for_unbound(operation: Any) -> str:
    while isinstance(operation, AnnotatedOperation):
        operation = operation.base_op
    formula = getattr(operation, "synthesis", None)
    if isinstance(operation, HamiltonianGate) or isinstance(formula, MatrixExponential):
        return (
            "write it as a product formula: PauliEvolutionGate(SparsePauliOp.from_operator(H), "
            "time, synthesis=SuzukiTrotter(order=4, reps=4))"
        )
    return (
        "bind them, or build it from standard gates; for amplitude encoding, leave it out and "
        "pass states as X"
    )


def _refuse_borrowed_names(operation: Any) -> None:
    """The transpiler would take a user's gate named like a standard one for that one."""
    if isinstance(operation, AnnotatedOperation):
        _refuse_borrowed_names(operation.base_op)
    elif isinstance(operation, Instruction):
        namesake = get_standard_gate_name_mapping().get(operation.name)
        if namesake is None:
            for instruction in operation.definition.data if operation.definition else ():
                if not instruction.is_standard_gate():
                    _refuse_borrowed_names(instruction.operation)
        elif not isinstance(operation, namesake.base_class):
            raise ValueError(
                f"an annotated operation holds a gate of yours named {operation.name!r}, which "
                "Qiskit would take for its own gate of that name; rename it"
            )


def named_clbits(operation: Any) -> Iterator[Clbit]:
    """Those of a control flow operation or a store, without those inside its blocks."""
    for name in CLASSICAL_FIELDS:
        if (found := getattr(operation, name, None)) is None:
            continue
        for leaf in expr.iter_vars(expr.lift(found[0] if isinstance(found, tuple) else found)):
            if isinstance(leaf.var, Clbit):
                yield leaf.var
            elif isinstance(leaf.var, ClassicalRegister):
                yield from leaf.var


def _rewired(
    operation: Any, wire: Mapping[Clbit, Clbit], registers: Sequence[ClassicalRegister]
) -> Any:
    """The operation naming the bits that its own are wired to, and `registers` of those."""

    def rewire(node: Any) -> Any:
        match node:
            case Clbit():
                return wire[node]
            case ClassicalRegister():
                return _register_of([wire[bit] for bit in node], node, registers)
            case (resource, value):
                return rewire(resource), value
            case expr.Var() if not node.standalone:
                return expr.Var(rewire(node.var), node.type)
            case expr.Cast() if _tests_a_number(node):
                return expr.not_equal(rewire(node.operand), 0)  # Aer inverts this cast.
            case expr.Cast():
                return expr.Cast(rewire(node.operand), node.type, node.implicit)
            case expr.Unary():
                return expr.Unary(node.op, rewire(node.operand), node.type)
            case expr.Binary():
                return expr.Binary(node.op, rewire(node.left), rewire(node.right), node.type)
            case expr.Index():
                return expr.Index(rewire(node.target), rewire(node.index), node.type)
            case expr.Var() | expr.Value() | expr.Stretch():
                return node
        raise ValueError(f"{node!r} is not supported in a condition or a store; use another form")

    if isinstance(operation, Store):
        return Store(rewire(operation.lvalue), rewire(operation.rvalue))
    copy = operation.replace_blocks(operation.blocks)
    for name in ("condition", "target"):
        if (found := getattr(copy, name, None)) is not None:
            setattr(copy, name, rewire(found))
    return copy


def _tests_a_number(cast: expr.Cast) -> bool:
    return cast.operand.type.kind is types.Uint and cast.type.kind is types.Bool


def _register_of(
    bits: list[Clbit], named: ClassicalRegister, registers: Sequence[ClassicalRegister]
) -> ClassicalRegister:
    fitting = [register for register in registers if list(register) == bits]
    if not fitting:
        raise ValueError(
            f"a block or an instruction uses its register {named.name!r} as a whole, but is placed "
            "on bits that are no register of the circuit; place it on one, in order"
        )
    return named if named in fitting else fitting[0]
