"""Sources as folders of files."""
