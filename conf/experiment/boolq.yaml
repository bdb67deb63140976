# @package _global_
# All of BoolQ validation: raw, and corrected on the synthetic set, on BoolQ, and by another model.
defaults:
  - override /model: smollm2-1.7b
  - override /task: boolq
transfer:
  models: [smollm2-1.7b, smollm2-360m] # The run's own model is skipped.
report:
  text: false
