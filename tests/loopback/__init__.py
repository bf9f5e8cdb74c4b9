"""Stand-ins for the two remote services, as real HTTP servers on loopback."""
