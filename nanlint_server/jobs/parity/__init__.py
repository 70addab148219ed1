"""Whether two graphs, or one graph on two engines, compute the same values op by op."""
