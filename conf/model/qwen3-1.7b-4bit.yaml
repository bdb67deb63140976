name: qwen3-1.7b-4bit
repo: mlx-community/Qwen3-1.7B-4bit
