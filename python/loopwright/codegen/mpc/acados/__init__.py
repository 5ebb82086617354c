"""The acados back end: the solver that acados_template generates, behind the native solver's C interface."""
