"""Scripts that run in processes of their own. They import only the standard library."""
