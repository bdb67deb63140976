# Set task.repo, task.split, task.type, task.question and the column names.
source: hub
