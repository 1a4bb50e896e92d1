"""Print the output of each trial of the latest run."""

import workload as w

import evalledger

tasks = range(evalledger.report("latest").tasks)
w.emit(all=[trial.output for n in tasks for trial in evalledger.show("latest", str(n)).trials])
