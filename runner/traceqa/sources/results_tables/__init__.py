"""Tables of results, which list graded trials without their conversations. A listed trial must have a trace."""
