"""int8 3x3 convolutions by Winograd's method, with two sizes of tile."""
