def write_run_report(a,b): pass
