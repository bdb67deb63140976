name: smollm2-360m
repo: HuggingFaceTB/SmolLM2-360M-Instruct
