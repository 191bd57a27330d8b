"""How a parameter is declared, checked, and spelt as a flag."""
