"""Sources as flat token files, for the trainers that read tokens end to end."""
