name: order-cases
source: bundled
path: order-cases.jsonl
type: choice
state: state
question_column: question
options_column: options
tag: tag
id: id
group: group
credit: Written for this project by a language model, and model-labelled.
