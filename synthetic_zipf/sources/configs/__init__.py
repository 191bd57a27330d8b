"""The configs that users ask for by name, one class each."""
