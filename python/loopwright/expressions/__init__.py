"""Analysis and rewriting of CasADi's scalar expression graphs."""
