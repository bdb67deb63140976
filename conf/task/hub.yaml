# A Hugging Face dataset. Set task.repo, task.split, task.question, and the columns task.state and
# task.label. Set task.type too, unless the answer is yes or no.
source: hub
