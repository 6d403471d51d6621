"""The proximal route, for a smooth loss with one norm. The duality gap certifies its point."""
