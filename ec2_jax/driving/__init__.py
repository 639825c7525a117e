"""The driving task of L-CIL: a town, a car, a written controller and a grammar. It knows no model."""
