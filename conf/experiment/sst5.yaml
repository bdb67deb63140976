# @package _global_
# Five ordered levels. At seed 0, these rows include none that a prompt was chosen on.
defaults:
  - override /model: smollm2-1.7b
  - override /task: sst5
task:
  limit: 300
transfer:
  tasks: [synthetic-score]
  models: [smollm2-1.7b, smollm2-360m] # The run's own model is skipped.
report:
  text: false
