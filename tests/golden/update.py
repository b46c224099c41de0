"""Rewrite the golden hashes, and print those that changed.

python -m tests.golden.update [NAME_PREFIX ...]
"""

import json
import sys

from tests.golden.cases import CASE_NAMES, HASHES_FILE, compute_hashes, read_hashes


def update_hashes(prefixes):
    hashes = read_hashes()
    for name in CASE_NAMES:
        if name.startswith(prefixes):
            previous, current = hashes.get(name, {}), compute_hashes(name)
            changed = [key for key in previous | current if previous.get(key) != current.get(key)]
            if changed:
                print(f"{name}: {', '.join(changed)}", flush=True)
            hashes[name] = current
    lines = [f"{json.dumps(name)}: {json.dumps(hashes[name])}" for name in CASE_NAMES]
    HASHES_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    update_hashes(tuple(sys.argv[1:]) or ("",))
