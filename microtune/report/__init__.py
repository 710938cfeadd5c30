"""Results: their JSON form, and how they look in a terminal and a browser."""
