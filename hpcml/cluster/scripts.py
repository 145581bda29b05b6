"""The job scripts and site profiles, for people who have only the package."""

from contextlib import suppress
from pathlib import Path

_SHIPPED = Path(__file__).with_name("project")
V100_PROFILE = _SHIPPED / "slurm" / "v100.toml"


def write_into(folder: Path) -> None:
    """Copy the job scripts and site profiles into `folder`, without overwriting any file."""
    for source in [*_SHIPPED.glob("jobs/*.sh"), *_SHIPPED.glob("slurm/*")]:
        path = folder / source.relative_to(_SHIPPED)
        path.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            path.touch(0o777 if path.suffix == ".sh" else 0o666, exist_ok=False)
            path.write_bytes(source.read_bytes())
