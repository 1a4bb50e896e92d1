"""The section on real trajectories, from tau-bench."""

import shutil
from functools import partial

from peers.bench import SCRIPTS, on_disk, remove
from peers.markdown import Section, costs_table
from peers.processes import Side


def real(bench):
    folder = bench.project("real", "real_evalledger.py", ())
    shutil.copy(SCRIPTS / "real_grader.py", folder)
    gather = bench.python("evalledger", SCRIPTS / "tau.py", bench.data, bench.trials // 20)
    facts = bench.untimed(Side(gather, folder))
    trials, logs = facts["trials"], bench.folder("Inspect") / "real"
    first, second = (trials, facts["score"]), (trials, facts["rescore"])
    (bench.folder("path") / "tau.py").symlink_to(SCRIPTS / "tau.py")
    bench.variables["TRAJECTORIES"] = str(folder / "trajectories.json")
    inspect = partial(bench.peer, "Inspect", SCRIPTS / "real_inspect.py", once=True)
    sides = {
        "Run: evalledger": bench.run(folder, "playback", "kept", "--tools", "live", work=first),
        "Run: pydantic-evals": bench.peer(
            "pydantic-evals", SCRIPTS / "real_pydantic.py", work=first
        ),
        "Run: Inspect": inspect(
            "run", logs, work=first, before=partial(remove, logs), after=partial(on_disk, logs)
        ),
        "Rescore: evalledger": bench.rescore(folder, "real_grader.py:careful", second),
        "Rescore: Inspect": inspect("rescore", logs, work=second),
    }
    costs = bench.race({k: side for k, side in sides.items() if not (bench.quick and side.once)})
    method = (
        f"{trials:,} distinct conversations from tau-bench's airline and retail domains, each "
        f"once, with {facts['calls']:,} tool calls and {facts['bytes'] / trials / 1000:.0f} KB a "
        "trial. An agent plays back the messages and the tool calls, and the grader of the rescore "
        "reads every call. pydantic-evals stores nothing, so it cannot rescore. Inspect runs once, "
        "set as above."
    )
    return Section("Real trajectories", [], [method, costs_table(costs, trials)])
