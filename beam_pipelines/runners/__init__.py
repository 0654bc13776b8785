"""Holds what each kind of Beam runner needs: its flags, the package for its workers, and its errors."""
