"""An environment for each tool, on this Python, with its bytecode compiled."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from peers.processes import Failed

ROOT = Path(__file__).resolve().parents[2]
PINS = {
    "Inspect": ["inspect-ai==0.3.299"],
    "pydantic-evals": ["pydantic-evals==2.85.0"],
    "vcrpy": ["vcrpy==10.0.0", "requests"],
    "MLflow": ["mlflow==3.19.0"],
    "promptfoo": ["promptfoo@0.121.20"],  # The last that runs on Node.js 20.
}
OFFLINE = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # Or it would fetch prices.
    "PROMPTFOO_DISABLE_TELEMETRY": "1",
    "PROMPTFOO_DISABLE_UPDATE": "1",
    "PROMPTFOO_DISABLE_SHARING": "1",
    "PROMPTFOO_DISABLE_REMOTE_GENERATION": "1",
}


def output_of(program, *arguments):
    if not shutil.which(program):
        raise Failed(f"{program} is not on the PATH. Install it, and run this again.")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise Failed(f"{program} {arguments[0]} failed:\n{done.stderr[-3000:]}")
    return done.stdout.strip()


def uv(*arguments):
    beside = shutil.which("uv", path=Path(sys.executable).parent)  # Where dev.py puts it.
    return output_of(os.environ.get("UV") or beside or "uv", *arguments)


def install(folder, *requirements):
    python = folder / "bin" / "python"
    uv("venv", "--allow-existing", "--python", sys.executable, folder)
    uv("pip", "install", "--compile-bytecode", "--python", python, *requirements)


class Environments:
    """Each is made when it is first asked for. The peers' are kept from one run to the next."""

    def __init__(self, keep):
        self.folder = keep / "python-{}.{}.{}".format(*sys.version_info)
        self.versions = {"evalledger": self._install_working_tree()}

    def _install_working_tree(self):
        print("Installing a wheel of the working tree", file=sys.stderr)
        with tempfile.TemporaryDirectory() as built:
            uv("build", "--wheel", "--python", sys.executable, "--out-dir", built, ROOT)
            (wheel,) = Path(built).glob("*.whl")
            install(self.folder / "evalledger", "--reinstall-package", "evalledger", wheel)
        commit = output_of("git", "-C", ROOT, "describe", "--always", "--dirty")
        return f"{wheel.name.split('-')[1]} ({commit})"

    def _install_peer(self, tool):
        folder, pins = self.folder / tool, PINS[tool]
        note = folder / "installed.txt"
        if not note.exists() or note.read_text().split() != pins:
            print(f"Installing {tool}", file=sys.stderr)
            if tool == "promptfoo":
                output_of(
                    "npm", "install", "--ignore-scripts", "--no-audit", "--prefix", folder, *pins
                )
            else:
                install(folder, *pins)
            note.write_text("\n".join(pins))
        return pins[0].replace("@", "==").split("==")[1]

    def program(self, tool, name="python"):
        if tool not in self.versions:
            self.versions[tool] = self._install_peer(tool)
        return self.folder / tool / ("node_modules/.bin" if tool == "promptfoo" else "bin") / name
