source: lm-eval
type: choice
benchmark: hellaswag
credit: HellaSwag, Zellers et al. 2019.
