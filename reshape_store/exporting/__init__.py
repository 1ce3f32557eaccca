"""Write a store as a file of another format."""
