name: qwen3-1.7b
repo: Qwen/Qwen3-1.7B
