"""The words that describe a board's rows, and what each means."""

from seqsym.report.published import CITATION
from seqsym.report.rows import REMARKS
from seqsym.report.sheets import DASH

PUBLISHED, REPORTED, VERIFIED = STATUSES = "Published", "Reported", "Verified"
BASELINE, NO_EQUIVARIANCE = "baseline", "no equivariance error"
DOUBLE, REPRODUCTION, PUBLIC_ONLY = "double budget", "reproduction", "no fresh sequences"

_CHECKED = (
    "weights again, on the public splits and on fresh sequences, and every score on the board "
    "agreed. That checks the scoring, and not the training."
)
MEANINGS = {
    PUBLISHED: f"The scores of {CITATION}. Their test draws differ from ours.",
    REPORTED: "The row was submitted, and is within the rules.",
    VERIFIED: f"A maintainer scored every seed's {_CHECKED}",
    DASH: "The method cannot have this score, or it was not reported.",
    BASELINE: "The best blur of the last context frame, which sees no motion and is unranked.",
    NO_EQUIVARIANCE: "The method has no transition that can move another object's frame, so the "
    "row is unranked.",
    **REMARKS,
    DOUBLE: "As in the paper, SimCLR and CPC may train on twice as many sequences.",
    REPRODUCTION: "The paper's own network and training, run by seqsym.",
    PUBLIC_ONLY: "The weights were verified on the public splits alone, since the data allowed no "
    "fresh sequences, or the method has no errors to compare. A model that had learnt those splits "
    "by heart would have passed.",
}

# The marks with these meanings are put together for each row, as "seed 1 verified" is.
SOME_SEEDS = f"For those seeds alone, a maintainer scored the {_CHECKED}"
DECLARES = "The method relies on this, besides the training frames."
OTHER_DATA = (
    "The paper's data differs from ours in this, so the row is neither ranked nor held against the "
    "blur."
)
