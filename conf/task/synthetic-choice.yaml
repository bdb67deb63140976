name: synthetic-choice
source: bundled
path: synthetic-choice.jsonl
type: choice
state: state
question_column: question
options_column: options
id: id
group: group
credit: Written for this project by a language model, and model-labelled.
