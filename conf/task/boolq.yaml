name: boolq
source: hub
repo: google/boolq
split: validation
type: noul
state: passage
question_column: question
question_format: sentence
label: [answer, label]
credit: BoolQ, Clark et al. 2019, CC BY-SA 3.0.
