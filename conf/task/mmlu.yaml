source: lm-eval
type: choice
benchmark: mmlu
shots: 5 # As in its paper. lm-eval's own number is 0.
credit: MMLU, Hendrycks et al. 2021, MIT.
