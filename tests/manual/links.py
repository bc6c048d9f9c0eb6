"""Every link within the manual leads to a file and a heading, and the README lists every page."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page: Path) -> Iterator[str]:
    """As GitHub makes them."""
    seen: Counter[str] = Counter()
    for heading in re.findall(r"(?m)^#+ (.*)$", prose(page)):
        name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def links(page: Path) -> Iterator[tuple[Path, str]]:
    """Each file and anchor. Links to other sites are left out, as CI has no network."""
    for target in re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def main() -> None:
    docs = sorted(ROOT.glob("docs/*.md"))
    pages = [*ROOT.glob("*.md"), ROOT / "python/README.md", *docs]
    found = [(page, *link) for page in pages for link in links(page)]
    faults = []
    for page, file, anchor in found:
        if not file.exists():
            faults.append(f"{page}: there is no {file}")
        elif anchor and anchor not in anchors(file):
            faults.append(f"{page}: {file.name} has no heading #{anchor}")
    listed = {file for file, _ in links(ROOT / "README.md")}
    faults += [f"README.md does not list {page}" for page in docs if page not in listed]
    if faults:
        sys.exit("\n".join(faults))
    print(f"ok: {len(found)} links in {len(pages)} pages")


if __name__ == "__main__":
    main()
