# A file of your own. Set task.path, task.question, and the columns task.state and task.label.
# Set task.type too, unless the answer is yes or no.
source: file
