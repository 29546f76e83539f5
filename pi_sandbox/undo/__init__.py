"""The undo journal: gates write it, and the host reads it to show changes and take them back."""
