# The settings of ots-run, beside those of the library in ots/settings.py. Change one on the command
# line as key=value, for example task.limit=300. docs/configuration.md and docs/files.md say more.
# The files in model/, task/, study/ and experiment/ are presets, which change only what they need.
defaults:
  - library
  - _self_
  - model: qwen3-1.7b
  - task: boolq
  - study: calibration
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# What answers the questions.
model:
  name: null # The name shown in reports. For a server, the model to ask it for.
  repo: null # A Hugging Face model id or a folder, for model=custom.
  revision: null # A revision on the hub. For a server, any new name makes ots ask it afresh.
  backend: auto # auto, mlx or torch.
  dtype: auto # auto, float32, bfloat16 or float16.
  url: null # A server's base URL, for model=openai and model=http.
  concurrency: 4 # How many requests a server is sent at once.
  timeout: 60 # How many seconds to wait for each of those requests.

# The labelled rows, and the question that is asked about each.
task:
  name: null # The name shown in reports. The default is the file's or the dataset's name.
  source: file # file, hub, bundled or lm-eval. The task presets set this.
  path: null # A CSV, TSV, XLSX, JSON Lines, JSON or Parquet file.
  sheet: null # The sheet to read, if several in a workbook have the columns.
  encoding: null # A text file's encoding, such as cp1252. The default is UTF-8.
  repo: null # A Hugging Face dataset, for task=hub. The next three keys choose a part of it.
  subset: null
  split: null
  revision: null
  benchmark: null # A multiple-choice task or group of lm-eval, for task=lm-eval.
  shots: null # How many examples its prompt shows. The default is the task's own number.
  include: null # A folder of lm-eval task files of your own.
  limit: null # Use a random sample of this many rows.
  # noul (a yes/no question), choice (one of several options), score (ordered levels), or multi
  # (any number of labels a row).
  type: noul
  question: null # The question, if it is the same for every row.
  question_column: null # The column that holds the question, if each row has its own.
  question_format: as_written # With sentence, a question gets a capital and a question mark.
  options: null # The possible answers. The default is the labels that the file holds.
  options_column: null # The column that holds each row's own options, or a list of columns.
  state: text # The column that holds the document, which is the text that the model reads.
  label: label # The column that holds the right answer.
  raters: null # Columns of several people's labels. The right answer is then their majority.
  labels_are: auto # names, indices (options counted from 0) or positions (counted from 1).
  questions: null # Several questions at once, by label column. task/tickets.yaml is an example.
  probability: null # For model=columns, the columns that hold another system's probabilities.
  answer: null # For model=columns, a column of another system's answers, or a list of such columns.
  confidence: null # The column of that system's confidence, or a list with one for each system.
  group: null # A column that links rows that are not independent, such as a customer's id.
  id: null # A column that identifies each row.
  tag: null # A column by whose values the results are also broken down.
  credit: null # Where the data came from, to be shown in the report.

# Corrections that are fitted on other tasks, or on other models' answers, and then scored on this
# run. The report compares them with the run's own, and they are never saved.
transfer:
  tasks: [synthetic]
  models: []

executor: local # With ray, the model runs on Ray workers.
ray:
  address: null # A cluster to join. By default, Ray is started on this machine.
  workers: 2 # How many copies of the model run.
  cpus_per_worker: null # By default, an equal share of this machine's CPUs, or 1 on a cluster.
  gpus_per_worker: 0

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  job:
    name: ots-run
    chdir: false
  help:
    header: |
      Compare a model's answers with your labels, and find out which answers can be automated at a
      given error rate. A run writes a report, and a calibration.json for ots-predict and ots-server.

      Try the example tickets, or a file of your own:

        ots-run model=granite-350m task=tickets
        ots-run model=granite-350m task=file task.path=FILE task.state=COLUMN task.label=COLUMN \
            "task.question='Does the customer ask for money back?'"

      Settings are written key=value. These are the ones that most runs need:

        model=NAME         a model from the list below; model=none uses only a sentence encoder
        task.state=COLUMN  the column that holds the text to read (for a file, the default is text)
        task.label=COLUMN  the column that holds the right answer (for a file, the default is label)
        task.type=TYPE     noul (yes or no), choice (one option), score (ordered levels) or multi
        study=shares       estimate how common each label is, in a file that is only partly labelled
        risk=SHARE         the largest share of automated answers that may be wrong (default: 0.05)
        hydra.run.dir=DIR  the folder to write to (default: outputs/DATE/TIME)

      Add --force to replace files in that folder that ots did not write, or that have changed since.
      The keys are listed below, and docs/configuration.md in the repository explains them. The values
      are those of the chosen presets, which are model=qwen3-1.7b and task=boolq unless you name others.
  callbacks:
    sweep:
      _target_: experiments.sweep.SweepWatcher
