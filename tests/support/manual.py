"""The pages of the manual, and the pattern of their code blocks: indent, language and body."""

import re

from support.files import ROOT

BLOCK = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
JOB_PAGES = [page for page in PAGES if page.parent.name == "jobs"]
