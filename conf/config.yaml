# Every key with its default. The files in model/, task/ and study/ change only what they need.
defaults:
  - _self_
  - model: qwen3-1.7b
  - task: boolq
  - study: calibration
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model:
  name: null
  repo: null
  revision: null
  backend: auto
  dtype: auto
  url: null
  concurrency: 4
  timeout: 60

task:
  name: null
  source: file
  path: null
  sheet: null
  encoding: null
  repo: null
  subset: null
  split: null
  revision: null
  limit: null
  type: noul
  question: null
  question_column: null
  question_format: as_written
  options: null
  options_column: null
  state: text
  label: label
  labels_are: auto
  questions: null
  probability: null
  group: null
  id: null
  tag: null
  credit: null

readout:
  orders: balanced
  examples: 0

transfer:
  tasks: [synthetic]
  models: []

budget:
  max_state_tokens: 8000
  max_question_tokens: 6000
  max_resident_tokens: 12000
  max_total_tokens: 200000

report:
  text: true

risk: 0.05
miss: auto
tolerance: 0
certify: cross
unfamiliar: 0.01
head: auto
encoder: auto
seed: 0
cache:
  dir: .ots_cache
executor: local
ray:
  address: null
  workers: 2
  cpus_per_worker: null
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
      Measure and calibrate a language model's answers to typed questions.

        ots-run model=granite-350m task=tickets
        ots-run model=granite-350m task=file task.path=FILE task.label=COLUMN "task.question='...?'"

      With --force, a run may replace files that are not its own untouched output.
  callbacks:
    sweep:
      _target_: experiments.sweep.SweepWatcher
