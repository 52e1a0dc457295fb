"""What every folder needs: limits, the reading of arguments, and lazy attributes."""
