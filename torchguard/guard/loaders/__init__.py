"""What the rules about data loading observe: creations, epochs, datasets and their generators."""
