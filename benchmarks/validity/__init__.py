"""How far each instrument can be trusted. docs/validity.md has the method and the figures."""
