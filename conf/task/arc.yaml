source: lm-eval
type: choice
benchmark: arc_easy # For the harder set, task.benchmark=arc_challenge.
credit: ARC, Clark et al. 2018, CC BY-SA 4.0.
