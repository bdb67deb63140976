name: smollm2-135m
repo: HuggingFaceTB/SmolLM2-135M-Instruct
