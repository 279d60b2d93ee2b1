"""The NNAPI back end: prepare → legalize → partition → bundle."""
