"""Do the promises hold? Many draws of labels, each through the code that ships."""
