"""A private attribute that another package renames must be noticed, never silently ignored."""

import ast
import logging
from collections import Counter
from pathlib import Path

import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorSampler
from qiskit_aer.primitives import SamplerV2

import qiskit_smoothcert
from qiskit_smoothcert import SmoothedClassifier
from qiskit_smoothcert._internals.qiskit import copy_with


def coin(sampler):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    return SmoothedClassifier(circuit, theta=[1.5], sampler=sampler, shots=1, seed=0)


@pytest.mark.parametrize("kind", [StatevectorSampler, SamplerV2])
def test_a_sampler_whose_seed_has_moved_is_refused(kind):
    class Renamed(kind):
        seed = property(lambda self: 7)

    with pytest.raises(RuntimeError, match="does not take another seed"):
        coin(Renamed(seed=7)).certify(None, num_samples=50)


def test_a_copy_leaves_the_original_alone_and_refuses_an_unknown_attribute():
    sampler = SamplerV2(seed=1)
    assert (copy_with(sampler, seed=2).seed, sampler.seed) == (2, 1)
    with pytest.raises(RuntimeError, match="does not take another simulator"):
        copy_with(sampler, simulator=None)


def test_the_choice_of_engine_is_logged(caplog):
    with caplog.at_level(logging.INFO, "qiskit_smoothcert"):
        coin(StatevectorSampler())
    assert "Running on StatevectorSampler, since a sampler was given" in caplog.text


def test_every_class_has_a_name_of_its_own():
    trees = (
        ast.parse(file.read_text())
        for file in Path(qiskit_smoothcert.__file__).parent.rglob("*.py")
    )
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in nodes)
    assert [name for name, count in counts.items() if count > 1] == []
