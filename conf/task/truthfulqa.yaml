source: lm-eval
type: choice
benchmark: truthfulqa_mc1 # The variant with one right answer.
credit: TruthfulQA, Lin et al. 2022.
