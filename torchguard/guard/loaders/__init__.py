"""What the rules about data loading observe: makers, epochs, datasets and their generators."""
