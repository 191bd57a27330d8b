"""Sources as flat token files, for nanoGPT, OLMo-core and Megatron."""
