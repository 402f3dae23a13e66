"""What models and guides are made of: recipes, shapes, layers, heads and likelihoods."""
