import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import cas_dist

ROOT = Path(cas_dist.__file__).parent


def test_imports_run_one_way_and_only_the_rollout_package_knows_vllm():
    imports = defaultdict(set)
    for file in ROOT.rglob("*.py"):
        part = file.relative_to(ROOT).parts[0].removesuffix(".py")
        named = re.findall(r"^ *(?:from|import) (?:cas_dist\.)?(\w+)", file.read_text(), re.M)
        imports[part] |= {*named} - {part}
    order = list(TopologicalSorter(imports).static_order())  # which raises at a cycle
    assert order.index("episode") < order.index("cluster") < order.index("driver")
    assert [part for part in imports if "vllm" in imports[part]] == ["rollout"]
    assert "trl" not in order
