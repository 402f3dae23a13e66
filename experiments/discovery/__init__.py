"""Can the search for instruments be trusted? Real tables, simulations and calibration."""
