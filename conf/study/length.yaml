name: length
# Padded lengths in tokens. Each document is also read at its own length.
lengths: [256, 512, 1024, 2048]
