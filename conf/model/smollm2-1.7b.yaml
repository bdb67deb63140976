name: smollm2-1.7b
repo: HuggingFaceTB/SmolLM2-1.7B-Instruct
