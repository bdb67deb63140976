name: synthetic
source: bundled
path: synthetic.jsonl
type: noul
state: state
question_column: question
id: id
group: group
credit: Written for this project by a language model, and model-labelled.
