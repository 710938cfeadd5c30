"""What each operator computes, in TE: the untuned build, and the reference for the rest."""
