"""A quantum convolutional network, and the phase classification task that it is tested on."""

from ._cluster import cluster_ground_state, cluster_phase, cluster_phase_dataset
from ._qcnn import qcnn

__all__ = ["cluster_ground_state", "cluster_phase", "cluster_phase_dataset", "qcnn"]
