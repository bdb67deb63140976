name: order
# Above five options, about this many orders are sampled.
samples: 24
