"""Write the results folder that every later release must open. Run it once per format version.

python -m tests.pipeline.make_fixture
"""

import contextlib
import shutil
import sys
from pathlib import Path

from klmopd_cli.store.versions import FORMAT
from tests.cli.driving import klmopd, shop_rows, write_shop

FIXTURES = Path(__file__).parent / "fixtures"
MAX_BYTES = 500_000
SERVED = {"results/shop": "mopd", "model": "kl-mopd"}


def make_fixture(folder):
    folder.mkdir(parents=True)  # never over the fixture of a release
    with contextlib.chdir(write_shop(folder, shop_rows(users=12, items=16))):
        klmopd("train shop.yaml --export model")
        klmopd("train shop.yaml --arm mopd")
        Path("report.csv").write_text(klmopd("report").out)
        for source, arm in SERVED.items():
            lists = klmopd(f"recommend --model {source} --arm {arm} --histories events.csv -k 16")
            Path(f"{arm}.csv").write_text(lists.out)
        shutil.rmtree("results/.store/locks")
        for stage in ("read", "pretrain", "teacher"):  # serving needs none of these
            for path in Path("results/.store").glob(f"{stage}-*"):
                path.unlink()
        Path(".gitattributes").write_text("* -text\n")  # the files hold checksums of each other
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    assert size < MAX_BYTES, f"{folder} has {size:,} bytes"
    return size


if __name__ == "__main__":
    place = Path(sys.argv[1]) if sys.argv[1:] else FIXTURES / f"format-{FORMAT}"
    print(f"Wrote {make_fixture(place):,} bytes to {place}")
