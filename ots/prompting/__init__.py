"""Questions -> prompts -> tokens -> raw readouts."""
