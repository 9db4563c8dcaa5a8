"""The model's joints, other joint layouts, and ways of hiding joints."""
