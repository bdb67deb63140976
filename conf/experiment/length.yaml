# @package _global_
# The synthetic passages, padded with unrelated text up to about 2,000 tokens.
defaults:
  - override /model: smollm2-360m
  - override /task: synthetic
  - override /study: length
