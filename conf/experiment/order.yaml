# @package _global_
# Every option order, written against balanced, on stated answers and on judgements.
defaults:
  - override /model: smollm2-1.7b
  - override /task: order-cases
  - override /study: order
