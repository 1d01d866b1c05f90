"""Shardy's shardings of the random programs, for the jaxlibs whose own Shardy is not the one that we follow.

After a change to the generator, record them again with jaxlib 0.12.2: cd test && python -m support.recorded_shardings
"""

import re
from pathlib import Path

from support.engines import run_native, shardings_in
from support.random_programs import random_program

RECORD = Path(__file__).parents[1] / "Inputs" / "random_program_shardings.txt"


def record_of(propagate):
    """A line for each program that is not refused, with its shardings in the order of the text."""
    lines = []
    for seed in range(30):
        if text := propagate(random_program(seed, exotic=seed % 2 == 1)):
            shardings = [re.sub(r'^<@mesh,|[" >]', "", each) for each in shardings_in(text)]
            lines.append(f"seed {seed}: {' '.join(shardings)}")
    return lines


def by_shardy(text):
    return run_native(text, "sdy-propagation-pipeline")


if __name__ == "__main__":
    RECORD.write_text("\n".join(record_of(by_shardy)) + "\n")
