"""An earlier manual gave this address for `Cluster`."""
