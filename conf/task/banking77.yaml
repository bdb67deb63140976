name: banking77
source: hub
repo: mteb/banking77
split: test
type: choice
question: What is the intent of this message from a bank's customer?
label: [label_text, category]
credit: BANKING77, Casanueva et al. 2020, CC BY 4.0.
