add_part(minimizer ".;passes;export" python_runner)
