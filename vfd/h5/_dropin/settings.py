"""What `install` was given."""

from __future__ import annotations

from dataclasses import dataclass

import vfd

from .._core.options import Journal


@dataclass
class Settings:
    driver: vfd.Driver | None = None
    journal: Journal = False
    all_files: bool = False
    is_installed: bool = False

    @property
    def takes_serial_files(self) -> bool:
        return self.all_files or bool(self.journal)


settings = Settings()
