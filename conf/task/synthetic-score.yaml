name: synthetic-score
source: bundled
path: synthetic-score.jsonl
type: score
state: state
question_column: question
options_column: options
id: id
group: group
credit: Written for this project by a language model, and model-labelled.
