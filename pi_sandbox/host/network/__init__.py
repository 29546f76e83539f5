"""Where jailed processes may connect: the rules for addresses, and the answers to a gate."""
