"""Two small runs with the real service, through the installed command. See `nox -s live`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.command import COMMAND

LIMITS = ("--max-turns=4", "--max-output-tokens=2000", "--token-budget=20000", "--time-limit=120")


def run(folder, task):
    done = subprocess.run(
        [*COMMAND, "--json", "--no-session", "--read-only", *LIMITS, task],
        cwd=folder,
        # The user's settings file must not change what is tested.
        env=os.environ | {"HOME": str(Path(folder, "home")), "XDG_CONFIG_HOME": ""},
        stdout=subprocess.PIPE,
        check=False,
    )
    result = json.loads(done.stdout.splitlines()[-1])
    if done.returncode:
        sys.exit(f"the run ended with {result['stop_reason']}")
    return result


with tempfile.TemporaryDirectory() as folder:
    if "pong" not in run(folder, "Reply with the one word: pong")["text"].lower():
        sys.exit("the text reply was not the one asked for")
    # The model can know this word only if the tool's result has reached it.
    word = os.urandom(4).hex()
    Path(folder, "word.txt").write_text(word)
    if word not in run(folder, "Read word.txt and reply with what it holds.")["text"]:
        sys.exit("the tool's result did not come back in the reply")
print("A text reply and a tool round trip both worked.")
