"""The built-in simulators: a state vector, and a density matrix of the live qubits."""
