# A multiple-choice task of lm-evaluation-harness, with its own rows and prompts. Set task.benchmark.
# For what `lm_eval --log_samples` wrote, set task.path and model=columns instead.
source: lm-eval
type: choice
