"""`ots.evaluation.Cluster`, at the address that an earlier manual gave."""

from ots.sources.cluster import Cluster

__all__ = ["Cluster"]
