add_part(minimizer ".;passes;export" analysis)
