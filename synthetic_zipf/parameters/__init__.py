"""How a parameter is declared, validated, and written as a command-line flag."""
