"""Record the built-in methods' code as released, so that a checkout of it does not count as edited.

Usage: python scripts/pin_code.py

Run it after any edit under seqsym/baselines/. If the edit changes a method's losses, raise that
method's version in registry.py too.
"""

import json

from seqsym.baselines.muon import Muon
from seqsym.baselines.registry import OURS
from seqsym.code_hash import RELEASED, built_in_hashes
from seqsym.files import write_file

if __name__ == "__main__":
    hashes = built_in_hashes(*(cls.__module__ for cls in (*OURS.values(), Muon)))
    write_file(RELEASED, json.dumps(hashes, indent=1) + "\n")
