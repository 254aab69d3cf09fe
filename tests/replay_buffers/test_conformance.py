"""TF-Agents' own buffer tests, run from the installed wheel against our classes."""

import importlib.util
import re
from pathlib import Path

from tfa_ext import replay_buffers

# docs/migrating.md lists these too.
RELIES_ON_A_STOCK_FAULT = {"testAddToStaleEpisodeIDIsAvoided"}
# These set one private attribute, which our class happens to share, and check public results.
PRIVATE_BUT_SHARED = {"_begin_episode_fn"}


def upstream_cases(name):
    """Loads a private copy of an upstream test module, with our module in the stock one's place."""
    spec = importlib.util.find_spec(f"tf_agents.replay_buffers.{name}_test")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    setattr(module, name, getattr(replay_buffers, name))
    source = Path(spec.origin).read_text()
    for class_name, body in re.findall(r"^class (\w+Test)\((.*?)(?=^\S+ |\Z)", source, re.M | re.S):
        case = getattr(module, class_name)
        for method, code in re.findall(r"^  def (test\w+)\((.*?)(?=^  def |\Z)", body, re.M | re.S):
            private = set(re.findall(r"(?<!self)\.(_[a-z]\w+)", code)) - PRIVATE_BUT_SHARED
            if private or method in RELIES_ON_A_STOCK_FAULT:
                for variant in list(vars(case)):
                    if re.fullmatch(rf"{method}(\d+|BatchSize(One|Five))?", variant):
                        delattr(case, variant)
        yield class_name, case


CASES = {
    **dict(upstream_cases("episodic_replay_buffer")),
    **dict(upstream_cases("tf_uniform_replay_buffer")),
}
globals().update(CASES)


def test_the_upstream_cases_were_found():
    found = [name for case in CASES.values() for name in vars(case) if name.startswith("test")]
    assert len(found) >= 50
