"""Which columns are instruments: a posterior in closed form, with no Pyro and no torch."""
