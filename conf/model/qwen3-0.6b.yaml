name: qwen3-0.6b
repo: Qwen/Qwen3-0.6B
