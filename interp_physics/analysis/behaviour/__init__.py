"""What a model's predictions show, with no look inside."""
