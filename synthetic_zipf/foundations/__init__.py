"""What every layer needs: refusals, users' arrays, whole files and threads."""
