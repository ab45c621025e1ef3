from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Recorded provider streams are kept outside the repository.
RECORDINGS = ROOT.parent / "shared" / "recordings"
