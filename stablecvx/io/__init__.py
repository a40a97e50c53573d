"""Tables, models of tables, and model files."""
