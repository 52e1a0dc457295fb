"""What is asked: tensors, the boxes that move between them, and their arithmetic."""
