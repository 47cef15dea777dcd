import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def test_the_library_page_runs_without_anything_heavy():
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "library.md").read_text(), re.DOTALL)
    script = "\n".join([*blocks, "import sys; print({'torch', 'ray', 'hydra'} & {*sys.modules})"])
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (len(blocks) > 3, ran.stderr, ran.stdout) == (True, "", "set()\n")
