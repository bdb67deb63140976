# @package _global_
# 77 intents. At seed 0, these rows include none that a prompt was chosen on.
defaults:
  - override /model: smollm2-1.7b
  - override /task: banking77
task:
  limit: 300
report:
  text: false
