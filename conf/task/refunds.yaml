# @package _global_
# A quick first run: one question, on 300 of the example tickets.
defaults:
  - tickets
  - _self_
task:
  name: refunds
  limit: 300
  questions: null
  label: refund
  question: Does the customer ask for money back?
