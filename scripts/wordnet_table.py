"""Write the synonym table that METEOR embeds, from the WordNet 3.0 database.

usage: wordnet_table.py WORDNET_FOLDER

The folder holds `data.noun`, `noun.exc` and so on: NLTK's `corpora/wordnet`, or `/usr/share/wordnet`
from Debian's `wordnet-base`, which corrects a few entries. The committed table is from NLTK's.

Each line starts with a part of speech (n, v, a, r). In lower case, the line lists a group of synonyms.
In upper case, it holds an irregular form and then its base forms.
"""

import re
import sys
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "crates/metrics/data/wordnet.txt"
PARTS = {"noun": "n", "verb": "v", "adj": "a", "adv": "r"}


def groups(data: Path) -> set[str]:
    found = set()
    for line in data.read_text(encoding="utf-8").splitlines():
        if line.startswith(" "):
            continue
        fields = line.split()
        words = [re.sub(r"\(\w+\)$", "", word) for word in fields[4 : 4 + 2 * int(fields[3], 16) : 2]]
        # METEOR compares single words in lower case, so a group without one can match nothing.
        if any("_" not in word and word == word.lower() for word in words):
            found.add(" ".join(sorted(set(words))))
    return found


def main(folder: Path) -> None:
    lines = []
    for part, letter in PARTS.items():
        lines += [letter + group for group in sorted(groups(folder / f"data.{part}"))]
        # Of two lines for one form, NLTK keeps the later.
        irregular = (folder / f"{part}.exc").read_text(encoding="utf-8").splitlines()
        lines += {line.split()[0]: letter.upper() + line.strip() for line in irregular}.values()
    TABLE.write_bytes(("\n".join(lines) + "\n").encode())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
