"""What is classified and how: the circuit, its readout, its noise sites and its inputs."""
