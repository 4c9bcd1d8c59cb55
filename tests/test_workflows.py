"""GitHub's workflows, and the ruleset that they rely on. actionlint checks their syntax."""

import json
from pathlib import Path

import yaml

GITHUB = Path(__file__).parents[1] / ".github"
# The usual loaders would read the key `on` as True.
WORKFLOWS = [yaml.load(path.read_bytes(), yaml.BaseLoader) for path in GITHUB.glob("workflows/*")]
JOBS = [job for workflow in WORKFLOWS for job in workflow["jobs"].values()]
RULESET = json.loads((GITHUB / "ruleset.json").read_bytes())
RULES = {rule["type"]: rule.get("parameters") for rule in RULESET["rules"]}
FIRST_ON_NODE_24 = {
    "actions/checkout": 5,
    "actions/deploy-pages": 5,
    "actions/setup-python": 6,
    "actions/upload-artifact": 6,
}


def test_the_required_checks_run_on_every_pull_request():
    """A required check that a filter skips stays pending for ever."""
    unfiltered = [one for one in WORKFLOWS if one["on"].get("pull_request") == ""]
    required = RULES["required_status_checks"]["required_status_checks"]
    assert {check["context"] for check in required} == {"test", "entries"}
    assert {name for one in unfiltered for name in one["jobs"]} == {"test", "entries"}


def test_no_pull_request_can_change_a_workflow_without_a_review():
    assert RULESET["enforcement"] == "active"
    assert RULES["pull_request"]["required_approving_review_count"] >= 1
    assert RULES["pull_request"]["dismiss_stale_reviews_on_push"]


def test_no_job_counts_on_pushing_which_the_ruleset_would_refuse():
    assert all(one["permissions"] == {"contents": "read"} for one in WORKFLOWS)
    assert not any("contents" in job.get("permissions", {}) for job in JOBS)


def test_no_action_runs_on_node_20():
    used = [step["uses"].split("@v") for job in JOBS for step in job["steps"] if "uses" in step]
    assert {action for action, _ in used} == FIRST_ON_NODE_24.keys()
    assert [action for action, major in used if int(major) < FIRST_ON_NODE_24[action]] == []
