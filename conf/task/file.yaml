# Set task.path, task.type, task.question and the column names.
source: file
