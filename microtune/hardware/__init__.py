"""Boards on USB: finding one, locking it, flashing it and opening its serial port."""
